//! Turns what has changed into a commit's guards and commands.

use prost::Message;

use super::{
    Commit,
    keys::{self, Table},
    section::Verb,
};
use crate::{
    clock::Micros,
    job::{
        Job, Part, log,
        record::{Blob, Letter},
    },
    rules::Effect,
};

impl Commit {
    /// Makes the commit depend on the job being as it was read, or on there being none.
    pub fn expect(&mut self, key: &str, job: Option<&Job>) {
        // A state's stamp is never used again, so it vouches for the spec too.
        match job {
            Some(job) if job.revision != 0 => self.guard(Table::States, key.as_bytes(), job.revision),
            Some(job) => {
                self.guard(Table::of_spec(job), key.as_bytes(), job.nonce);
                self.guard(Table::States, key.as_bytes(), 0);
            }
            None => {
                self.guard(Table::Specs, key.as_bytes(), 0);
                self.guard(Table::ShelvedSpecs, key.as_bytes(), 0);
            }
        }
    }

    /// Stores a job as it is `after`, given how it is stored `before`.
    pub fn write(&mut self, key: &str, before: Option<&Job>, after: Option<&Job>, effects: &[Effect]) {
        match (before, after) {
            (_, Some(job)) => {
                if before.is_none() {
                    self.needs_room |= !job.is_child();
                    if job.spec.ticket != 0 {
                        self.use_ticket(job.spec.ticket);
                    }
                }
                if job.revision == self.revision {
                    self.section(Verb::Hset, Table::States).push(key.as_bytes()).push_stamped(job.revision, &job.state);
                }
                effects.iter().for_each(|effect| self.apply(job, effect));
            }
            (Some(job), None) => self.erase(job),
            (None, None) => return,
        }
        self.place_spec(key, before, after);
        self.reindex(key, before, after);
        if let Some(before) = before {
            for part in Part::ALL.into_iter().filter(|&part| is_apart(Some(before), part) && !is_apart(after, part)) {
                self.section(Verb::Hdel, Table::Parts).push(&keys::part_field(key, part));
            }
            if after.is_none_or(|after| after.revision != before.revision) {
                self.announce(key);
            }
        }
    }

    fn place_spec(&mut self, key: &str, before: Option<&Job>, after: Option<&Job>) {
        if before.map(Table::of_spec) == after.map(Table::of_spec) {
            return;
        }
        if let Some(job) = before {
            self.section(Verb::Hdel, Table::of_spec(job)).push(key.as_bytes());
        }
        if let Some(job) = after {
            self.section(Verb::Hset, Table::of_spec(job)).push(key.as_bytes()).push_stamped(job.nonce, &*job.spec);
        }
    }

    fn reindex(&mut self, key: &str, before: Option<&Job>, after: Option<&Job>) {
        let placements = |job: Option<&Job>| job.map(keys::placements).unwrap_or_default();
        for (old, new) in placements(before).into_iter().zip(placements(after)).filter(|(old, new)| old != new) {
            old.into_iter().for_each(|(table, score)| self.departures.note(table, score));
            if let Some((table, _)) = old.filter(|&(table, _)| new.is_none_or(|(new, _)| new != table)) {
                self.section(Verb::Zrem, table).push(key.as_bytes());
            }
            if let Some((table, score)) = new {
                self.section(Verb::Zadd, table).push_number(score).push(key.as_bytes());
            }
        }
    }

    fn apply(&mut self, job: &Job, effect: &Effect) {
        let key = &job.id.key;
        match effect {
            Effect::Keep(part, content) if is_apart(Some(job), *part) => {
                self.section(Verb::Hset, Table::Parts).push(&keys::part_field(key, *part)).push(content);
            }
            Effect::Archive(attempt) => {
                let field = keys::attempt_field(key, attempt.number);
                self.section(Verb::Hset, Table::Parts).push(&field).push(&attempt.encode_to_vec());
            }
            Effect::Append { length, lines } => self.log_commands.extend(log::pieces(*length, lines).map(|piece| {
                let command = if piece.starts_segment { "SET" } else { "APPEND" };
                (command, key.clone(), piece.segment, Some(piece.bytes.to_vec()))
            })),
            Effect::Keep(..) | Effect::Announce { .. } | Effect::Send(_) | Effect::Remove => {}
        }
    }

    fn erase(&mut self, job: &Job) {
        let key = &job.id.key;
        self.section(Verb::Hdel, Table::States).push(key.as_bytes());
        for number in keys::kept_attempts(job.ended_attempts().saturating_sub(1)) {
            self.section(Verb::Hdel, Table::Parts).push(&keys::attempt_field(key, number));
        }
        if job.state.log_length > 0 {
            self.log_commands.extend([0, 1].map(|segment| ("DEL", key.clone(), segment, None)));
        }
    }

    /// Keeps a letter until it is forgotten. Any orchestrator delivers it from `again` on.
    pub fn post(&mut self, number: u64, letter: &Letter, again: Micros) {
        self.section(Verb::Hset, Table::Letters).push_number(number).push(&letter.encode_to_vec());
        self.section(Verb::Zadd, Table::Outbox).push_number(again).push_number(number);
    }

    pub fn forget(&mut self, letter: u64) {
        self.section(Verb::Hdel, Table::Letters).push_number(letter);
        self.section(Verb::Zrem, Table::Outbox).push_number(letter);
    }
}

fn is_apart(job: Option<&Job>, part: Part) -> bool {
    job.and_then(|job| job.blob(part)).is_some_and(Blob::is_apart)
}
