use std::iter::successors;

use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use retake_proto::{Missed, Overlap, ScheduleSpec};

use super::{
    rules::Step,
    timetable::{Timetable, text},
};
use crate::{
    clock::{Micros, SECOND},
    job::{JobId, record::Schedule},
};

const MINUTE: Micros = 60 * SECOND;

fn at(time: &str) -> Micros {
    time.parse::<jiff::Timestamp>().unwrap().as_microsecond() as Micros
}

fn spec(cron: &str, zone: &str) -> ScheduleSpec {
    ScheduleSpec { cron: cron.into(), time_zone: zone.into(), ..ScheduleSpec::default() }
}

fn ticks<const N: usize>(cron: &str, zone: &str, after: &str) -> [String; N] {
    let timetable = Timetable::of(&spec(cron, zone)).unwrap();
    let mut ticks = successors(timetable.after(at(after)), |&tick| timetable.after(tick));
    [(); N].map(|()| text(ticks.next().unwrap()))
}

/// Made at noon, with a tick every ten minutes.
fn schedule(overlap: Overlap, missed: Missed) -> (Schedule, Timetable) {
    let spec = ScheduleSpec { overlap: overlap.into(), missed: missed.into(), ..spec("*/10 * * * *", "UTC") };
    let (mut schedule, timetable) = (Schedule::default(), Timetable::of(&spec).unwrap());
    schedule.redefine(spec, &timetable, noon());
    (schedule, timetable)
}

fn noon() -> Micros {
    at("2030-01-01T12:00Z")
}

/// The ticks that start a job at `now`, in minutes after noon.
fn run(schedule: &mut Schedule, timetable: &Timetable, is_open: bool, now: Micros) -> Vec<u64> {
    let mut started = Vec::new();
    while schedule.wake_time().is_some_and(|time| time <= now) {
        if schedule.step(timetable, is_open, now) == Step::Start {
            started.push((schedule.next_tick - noon()) / MINUTE);
            schedule.started(timetable, &JobId::new("q", "k"));
        }
    }
    started
}

#[test]
fn a_time_of_day_in_a_gap_ticks_right_after_the_gap() {
    let expected = ["2030-03-30T01:30:00Z", "2030-03-31T01:00:00Z", "2030-04-01T00:30:00Z"];
    assert_eq!(ticks("30 2 * * *", "Europe/Berlin", "2030-03-30T00:00Z"), expected);
}

#[test]
fn a_time_of_day_that_comes_twice_ticks_the_first_time() {
    let expected = ["2030-10-27T00:30:00Z", "2030-10-28T01:30:00Z"];
    assert_eq!(ticks("30 2 * * *", "Europe/Berlin", "2030-10-26T12:00Z"), expected);
    let expected = ["2030-10-26T23:30:00Z", "2030-10-27T00:30:00Z", "2030-10-28T00:30:00Z"];
    assert_eq!(ticks("30 1,2 * * *", "Europe/Berlin", "2030-10-26T12:00Z"), expected);
}

#[test]
fn an_interval_keeps_its_pace_through_both_changes() {
    for day in ["2030-03-31", "2030-10-27"] {
        let expected = ["00:30", "01:00", "01:30", "02:00"].map(|time| format!("{day}T{time}:00Z"));
        assert_eq!(ticks("*/30 * * * *", "Europe/Berlin", &format!("{day}T00:00Z")), expected);
    }
}

#[test]
fn the_fields_mean_what_they_do_in_crontab() {
    let first = |cron| ticks::<1>(cron, "UTC", "2030-01-01T00:00:00.5Z")[0].clone();
    for sunday in ["0 0 * * 0", "0 0 * * 7", "0 0 * * sun", "@weekly", "0 0 20 * SUN"] {
        assert_eq!(first(sunday), "2030-01-06T00:00:00Z", "{sunday}");
    }
    assert_eq!(first("* * * * * *"), "2030-01-01T00:00:01Z");
    assert_eq!(first("0 0 L 2 *"), "2030-02-28T00:00:00Z");
    assert_eq!(first("0 0 * * FRI#2"), "2030-01-11T00:00:00Z");
}

#[test]
fn after_an_outage_the_setting_says_which_ticks_start() {
    for (missed, minutes, expected) in [
        (Missed::Latest, 35, vec![30]),
        (Missed::All, 35, vec![10, 20, 30]),
        (Missed::Skip, 35, vec![]),
        (Missed::Skip, 31, vec![30]),
    ] {
        let (mut schedule, timetable) = schedule(Overlap::Skip, missed);
        assert_eq!(run(&mut schedule, &timetable, false, noon() + minutes * MINUTE), expected);
        assert_eq!(schedule.wake_time(), Some(noon() + 40 * MINUTE));
    }
}

#[test]
fn while_the_previous_job_is_open_the_setting_says_what_a_tick_does() {
    for (overlap, step, next) in [
        (Overlap::Skip, Step::Rest, 20),
        (Overlap::Wait, Step::Rest, 10),
        (Overlap::Cancel, Step::CancelPrevious, 10),
        (Overlap::Allow, Step::Start, 10),
    ] {
        let (mut schedule, timetable) = schedule(overlap, Missed::Latest);
        assert_eq!(schedule.step(&timetable, true, noon() + 10 * MINUTE), step);
        assert_eq!(schedule.next_tick, noon() + next * MINUTE);
    }
}

#[test]
fn ticks_during_a_pause_start_nothing_and_a_clock_set_back_repeats_none() {
    let (mut schedule, timetable) = schedule(Overlap::Allow, Missed::All);
    schedule.pause();
    schedule.resume(&timetable, noon() + 35 * MINUTE);
    assert_eq!(run(&mut schedule, &timetable, false, noon() + 40 * MINUTE), [40]);
    schedule.pause();
    schedule.resume(&timetable, noon());
    assert_eq!(run(&mut schedule, &timetable, false, noon() + 50 * MINUTE), [50]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn looking_back_finds_the_same_ticks_as_looking_ahead(
        cron in select(&["30 2 * * *", "0,30 0-3 * * *", "*/20 * * * *", "15 */2 * * *", "0 0 * * *", "*/30 2 * * *"]),
        (zone, change) in select(&[
            ("Europe/Berlin", "2030-03-31T01:00Z"),
            ("Europe/Berlin", "2030-10-27T01:00Z"),
            ("Australia/Lord_Howe", "2030-04-06T15:00Z"),
            ("Australia/Lord_Howe", "2030-10-05T15:30Z"),
            ("America/Havana", "2030-03-10T05:00Z"),
            ("America/Havana", "2030-11-03T05:00Z"),
        ]),
        offset in 0..300 * MINUTE,
    ) {
        let (timetable, now) = (Timetable::of(&spec(cron, zone)).unwrap(), at(change) - 120 * MINUTE + offset);
        let (latest, next) = (timetable.latest(now).unwrap(), timetable.after(now).unwrap());
        prop_assert!(latest <= now && now < next);
        prop_assert_eq!(timetable.after(latest), Some(next));
        prop_assert_eq!(timetable.after(latest - 1), Some(latest));
    }

    #[test]
    fn no_tick_starts_early_twice_or_over_an_open_job(
        overlap in select(&[Overlap::Skip, Overlap::Wait, Overlap::Cancel, Overlap::Allow]),
        missed in select(&[Missed::Latest, Missed::Skip, Missed::All]),
        history in prop::collection::vec((0..25 * MINUTE, any::<bool>()), 1..20),
    ) {
        let (mut schedule, timetable) = schedule(overlap, missed);
        let (mut now, mut all) = (noon(), Vec::new());
        for (gap, is_open) in history.into_iter().chain([(MINUTE, false)]) {
            now += gap;
            let started = run(&mut schedule, &timetable, is_open, now);
            prop_assert!(started.iter().all(|minute| noon() + minute * MINUTE <= now));
            prop_assert!(started.is_empty() || !is_open || overlap == Overlap::Allow);
            prop_assert!(started.len() <= 1 || missed == Missed::All);
            all.extend(started);
        }
        prop_assert!(all.is_sorted_by(|a, b| a < b));
        if missed == Missed::All && overlap != Overlap::Skip {
            prop_assert_eq!(all, (10..=(now - noon()) / MINUTE).step_by(10).collect::<Vec<_>>());
        }
    }

    #[test]
    fn any_expression_is_refused_by_name_or_goes_forward(cron in "([0-9*?LW#/,+é-]{1,4} ){4,5}[0-9*L#/,+-]{1,3}") {
        match Timetable::of(&spec(&cron, "UTC")) {
            Ok(timetable) => prop_assert!(timetable.after(noon()).is_none_or(|tick| tick > noon())),
            Err(invalid) => prop_assert!(invalid.field == "cron" && invalid.problem.contains(&cron)),
        }
    }
}
