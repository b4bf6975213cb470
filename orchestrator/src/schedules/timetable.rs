//! The ticks of a cron expression in a time zone.

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule},
};
use jiff::{
    Timestamp, ZonedDateTime,
    tz::{TimeZone, TimeZoneDatabase},
};
use retake_proto::{Invalid, ScheduleSpec, limits};

use crate::clock::{Micros, SECOND};

pub struct Timetable {
    cron: Cron,
    zone: TimeZone,
}

impl Timetable {
    pub fn of(spec: &ScheduleSpec) -> Result<Self, Invalid> {
        let ScheduleSpec { cron, time_zone, .. } = spec;
        limits::check_size("cron", cron.len(), limits::KEY)?;
        limits::check_size("time_zone", time_zone.len(), limits::KEY)?;
        // A list of times is as fixed as one time: `0 2,14 * * *` ticks twice on every day of the year.
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron =
            parser.parse(cron).map_err(|error| Invalid::new("cron", format!("{cron:?} is not valid: {error}")))?;
        // The bundled data, so that every orchestrator of one version agrees, whatever its host has.
        let zone = TimeZoneDatabase::bundled().get(time_zone).ok().filter(|zone| !zone.is_unknown());
        let unknown =
            || Invalid::new("time_zone", format!("{time_zone:?} is no IANA time zone, such as Europe/Berlin"));
        Ok(Self { cron, zone: zone.ok_or_else(unknown)? })
    }

    /// The first tick after `time`.
    pub fn after(&self, time: Micros) -> Option<Micros> {
        micros(&self.cron.find_next_occurrence(&self.local(time)?, false).ok()?)
    }

    /// The last tick that is not after `time`.
    pub fn latest(&self, time: Micros) -> Option<Micros> {
        micros(&self.cron.find_previous_occurrence(&self.local(time)?, true).ok()?)
    }

    fn local(&self, time: Micros) -> Option<ZonedDateTime> {
        Some(instant(time)?.to_zoned_datetime(self.zone.clone()))
    }
}

/// As RFC 3339, in UTC.
pub fn text(tick: Micros) -> String {
    instant(tick).map(|instant| instant.to_string()).unwrap_or_default()
}

/// Ticks fall on whole seconds.
fn instant(time: Micros) -> Option<Timestamp> {
    Timestamp::from_second((time / SECOND) as i64).ok()
}

fn micros(time: &ZonedDateTime) -> Option<Micros> {
    Some(Micros::try_from(time.timestamp().as_second()).ok()? * SECOND)
}
