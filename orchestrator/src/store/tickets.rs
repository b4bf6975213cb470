//! The tickets that let a schedule's tick create one job. `schedules/start.rs` says how.

use std::sync::LazyLock;

use super::{Commit, Store, keys::Table, parse, section::Verb};
use crate::link::{Durability, Script};

static TICKET: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lua/ticket.lua")));

const UNUSED: u64 = 1;
const USED: u64 = 2;

impl Store {
    pub async fn issue_ticket(&self, queue: &str, ticket: u64) {
        self.ticket("issue", queue, ticket).await;
    }

    /// Whether it had been used. If not, it never will be.
    pub async fn void_ticket(&self, queue: &str, ticket: u64) -> bool {
        self.ticket("void", queue, ticket).await
    }

    /// Only for a ticket that no schedule names.
    pub async fn forget_ticket(&self, queue: &str, ticket: u64) {
        self.ask::<u64>("HDEL", &self.keys.table(queue, Table::Tickets), |it| _ = it.arg(ticket)).await;
    }

    async fn ticket(&self, action: &str, queue: &str, ticket: u64) -> bool {
        let mut call = TICKET.call(&[self.keys.table(queue, Table::Tickets)]);
        parse(self.link.run(call.arg(action).arg(ticket).arg(&UNUSED.to_le_bytes()), Durability::Replicated).await)
    }
}

impl Commit {
    /// Makes the commit depend on an unused ticket, and uses it.
    pub(super) fn use_ticket(&mut self, ticket: u64) {
        self.guard(Table::Tickets, ticket.to_string().as_bytes(), UNUSED);
        self.section(Verb::Hset, Table::Tickets).push_number(ticket).push(&USED.to_le_bytes());
    }
}
