//! Schedules, each replaced as a whole by compare-and-set.

use std::sync::LazyLock;

use prost::Message;
use retake_proto::{Invalid, JobSpec};

use super::{Store, keys::Shared, parse, stamp, unstamp};
use crate::{
    clock::{Micros, NEVER},
    job::record::Schedule,
    link::{Call, Durability, Script},
    schedules::Timetable,
};

const SOURCE: &str = include_str!("lua/schedule.lua");
static SCHEDULE: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));
static SCHEDULE_NEEDING_ROOM: LazyLock<Script> = LazyLock::new(|| Script::needing_room(SOURCE));

pub struct StoredSchedule {
    pub name: String,
    /// 0 if there is no such schedule.
    revision: u64,
    pub record: Schedule,
}

impl StoredSchedule {
    fn decode(name: &str, value: &[u8]) -> Self {
        let (revision, record) = unstamp(value).unwrap_or_default();
        Self { name: name.to_owned(), revision, record }
    }

    pub fn exists(&self) -> bool {
        self.revision != 0
    }

    pub fn timetable(&self) -> Result<Timetable, Invalid> {
        Timetable::of(self.record.spec.as_ref().unwrap_or(&Default::default()))
    }
}

impl Store {
    /// Up to `most` schedules whose wake time has come, and the next wake time that has not.
    pub async fn due_schedules(&self, most: usize) -> (Vec<String>, Micros) {
        let mut call = self.schedule_call(&SCHEDULE, "due");
        let (due, next) = parse(self.link.run(call.arg(most), Durability::Local).await);
        (due, if next == 0 { NEVER } else { next })
    }

    /// Redis's time, and the schedule as it is then.
    pub async fn schedule(&self, name: &str) -> (Micros, StoredSchedule) {
        let mut call = self.schedule_call(&SCHEDULE, "get");
        let (now, value): (Micros, Vec<u8>) = parse(self.link.run(call.arg(name), Durability::Local).await);
        (now, StoredSchedule::decode(name, &value))
    }

    /// In order of name, from `first` on.
    pub async fn schedules(&self, first: &str, most: usize) -> Vec<StoredSchedule> {
        let range = |it: &mut redis::Cmd| _ = it.arg(format!("[{first}")).arg(&["+", "BYLEX", "LIMIT", "0"]).arg(most);
        let names: Vec<String> = self.ask("ZRANGE", &self.keys.shared(Shared::ScheduleNames), range).await;
        if names.is_empty() {
            return Vec::new();
        }
        let values: Vec<Option<Vec<u8>>> =
            self.ask("HMGET", &self.keys.shared(Shared::Schedules), |it| _ = it.arg(&names)).await;
        names.iter().zip(values).map(|(name, value)| StoredSchedule::decode(name, &value.unwrap_or_default())).collect()
    }

    pub async fn scheduled_job(&self, name: &str) -> JobSpec {
        let job: Option<Vec<u8>> =
            self.ask("HGET", &self.keys.shared(Shared::ScheduleJobs), |it| _ = it.arg(name)).await;
        JobSpec::decode(&*job.unwrap_or_default()).unwrap_or_default()
    }

    /// False if the schedule has changed since it was read.
    pub async fn save_schedule(&self, stored: &mut StoredSchedule) -> bool {
        parse(self.link.run(&self.replacement(&SCHEDULE, stored), Durability::Replicated).await)
    }

    /// As `save_schedule`, with its encoded job. `None` if Redis is full.
    pub async fn put_schedule(&self, stored: &mut StoredSchedule, job: &[u8]) -> Option<bool> {
        self.link.run_unless_full(self.replacement(&SCHEDULE_NEEDING_ROOM, stored).arg(job)).await.map(parse)
    }

    /// False if the schedule has changed since it was read.
    pub async fn delete_schedule(&self, stored: &StoredSchedule) -> bool {
        let mut call = self.schedule_call(&SCHEDULE, "set");
        call.arg(&stored.name).arg(&stored.revision.to_le_bytes()).arg("").arg(0);
        parse(self.link.run(&call, Durability::Replicated).await)
    }

    fn replacement(&self, script: &'static Script, stored: &mut StoredSchedule) -> Call {
        let expected = std::mem::replace(&mut stored.revision, stamp());
        let value = [&stored.revision.to_le_bytes()[..], &stored.record.encode_to_vec()].concat();
        let mut call = self.schedule_call(script, "set");
        call.arg(&stored.name).arg(&expected.to_le_bytes()).arg(value).arg(stored.record.wake_time().unwrap_or(0));
        call
    }

    fn schedule_call(&self, script: &'static Script, action: &str) -> Call {
        let keys = [Shared::Schedules, Shared::ScheduleJobs, Shared::ScheduleNames, Shared::ScheduleWakes];
        let mut call = script.call(&keys.map(|key| self.keys.shared(key)));
        call.arg(action);
        call
    }
}
