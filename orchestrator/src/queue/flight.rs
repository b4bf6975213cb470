//! Commits on their way to Redis and back.
//!
//! Under load a second follows the first before that is answered, so that Redis works while this process does. It
//! shares no job with the first, and Redis runs it only right after the first. If that is refused, both are made again.

use std::sync::Arc;

use super::{Runner, batch::Batch, ledger::Ledger, pending::Pending, seats::Reservation};
use crate::{
    clock::Micros,
    job::record::Gate,
    store::{Commit, Line, Stamped, Verdict},
};

pub const MOST_FLIGHTS: usize = 2;
/// So many requests, or starts, are always worth a commit that follows another, and so few never.
pub const MANY: usize = 128;
const FEW: usize = 16;

pub struct Flight {
    pub cargo: Cargo,
    pub ledger: Ledger,
    pub reservations: Vec<Reservation>,
    /// The line, as read right behind a round.
    pub next_line: Option<Pending<Line>>,
    commit: Arc<Commit>,
    /// `None` from one that was sent behind another and has to be sent again.
    pub verdict: Pending<Option<Verdict>>,
}

pub enum Cargo {
    Requests { batch: Batch, decided: Micros, delivered: Vec<u64> },
    Round { gate: Stamped<Gate>, slots: u32 },
}

impl Flight {
    pub fn batch(&self) -> Option<&Batch> {
        match &self.cargo {
            Cargo::Requests { batch, .. } => Some(batch),
            Cargo::Round { .. } => None,
        }
    }

    /// Fewer requests gain more from waiting for company than from following this commit.
    pub fn least_to_follow(&self) -> usize {
        self.batch().map_or(MANY, |batch| (batch.entries.len().max(self.slots() as usize) / 2).clamp(FEW, MANY))
    }

    pub fn slots(&self) -> u64 {
        self.reservations.iter().map(|reservation| u64::from(reservation.unused)).sum()
    }
}

impl Runner {
    /// Gives a commit its place among this runner's.
    pub(super) fn seal(&mut self, mut commit: Commit) -> Commit {
        commit.expect_settings(self.settings.stamp);
        // Or a busier orchestrator could win every race.
        commit.insists = self.conflicts > 0;
        self.sequence = self.replica.store.clock.now().max(self.sequence + 1);
        commit.sequence = self.sequence;
        commit
    }

    /// Whether the other orchestrators are waiting for this one's next commit.
    pub(super) fn holds_floor(&self) -> bool {
        self.conflicts > 1
    }

    pub(super) async fn launch(
        &mut self,
        mut commit: Commit,
        cargo: Cargo,
        mut ledger: Ledger,
        reservations: Vec<Reservation>,
    ) {
        ledger.write(&mut commit);
        reservations.iter().for_each(|reservation| commit.claim(reservation.unused, reservation.claim()));
        let commit = Arc::new(self.seal(commit));
        let verdict = self.send(&commit, self.flights.back().map(|ahead| ahead.commit.sequence)).await;
        self.had_batch = matches!(cargo, Cargo::Requests { .. });
        self.flights.push_back(Flight { cargo, ledger, reservations, next_line: None, commit, verdict });
    }

    async fn send(&mut self, commit: &Arc<Commit>, behind: Option<Micros>) -> Pending<Option<Verdict>> {
        let (replica, queue, commit) = (self.replica.clone(), self.name.clone(), commit.clone());
        let call = async move {
            match behind {
                Some(earlier) => replica.store.commit_behind(&queue, &commit, earlier).await,
                None => Some(replica.store.commit(&queue, &commit).await),
            }
        };
        Pending::start(self.observer.timed(call)).await
    }

    pub(super) async fn land_all(&mut self) {
        while !self.flights.is_empty() {
            self.land().await;
        }
    }

    /// Waits for the oldest flight and acts on its verdict. One that is refused takes off again.
    pub(super) async fn land(&mut self) {
        let Some(mut flight) = self.flights.pop_front() else { return };
        let verdict = loop {
            match flight.verdict.answer().await {
                Some(verdict) => break verdict,
                None => flight.verdict = self.send(&flight.commit, None).await,
            }
        };
        self.line = None;
        self.conflicts = if matches!(verdict, Verdict::Conflict(_)) { self.conflicts + 1 } else { 0 };
        let Flight { cargo, ledger, reservations, next_line, commit, .. } = flight;
        let Verdict::Done(committed) = verdict else {
            self.recall_follower();
            return match cargo {
                Cargo::Requests { batch, decided, delivered } => {
                    self.relaunch_batch(verdict, batch, decided, delivered, reservations).await
                }
                Cargo::Round { slots, .. } => self.launch_round(reservations, slots).await,
            };
        };

        ledger.remember(&mut self.groups);
        match cargo {
            Cargo::Requests { batch, delivered, .. } => {
                delivered.iter().for_each(|letter| _ = self.delivering.remove(letter));
                self.conclude(batch, committed, reservations, commit.sequence);
            }
            Cargo::Round { gate, .. } => {
                self.gate = gate.record;
                self.conclude(Batch::default(), committed, reservations, commit.sequence);
                if let Some(mut line) = next_line {
                    self.line = Some(line.answer().await).filter(|line| line.meta.gate.stamp == gate.stamp);
                }
            }
        }
    }

    fn recall_follower(&mut self) {
        if let Some(Flight { cargo: Cargo::Requests { batch, delivered, .. }, .. }) = self.flights.pop_back() {
            self.ask_again(batch.entries.into_iter().map(|entry| entry.request).collect());
            self.delivered.extend(delivered);
        }
    }
}
