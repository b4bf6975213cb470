//! Retake's orchestrator: it keeps jobs in Redis, schedules their attempts and hands them to workers.
//!
//! A request comes in through `api` or `workers` and becomes an event. The job's `queue` runner
//! batches it with others, asks the pure `rules` what follows, and commits that to the `store`.

mod access;
mod admission;
mod api;
mod clock;
mod console;
mod hooks;
mod job;
mod link;
mod observe;
mod outbox;
mod queue;
mod replica;
mod rules;
mod schedules;
mod server;
mod settings;
mod store;
mod turns;
mod upkeep;
mod watchers;
mod workers;

pub use observe::SpanExport;
pub use server::Orchestrator;
pub use settings::Settings;
