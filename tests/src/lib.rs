//! What the black-box tests stand on. Every server is a real process on loopback, started by the
//! test that needs it and ended with it.

mod process;
mod puppet;
mod redis_server;
mod stack;
mod times;
mod wait;

pub use process::{Process, Signal, free_port, retake};
pub use puppet::{Puppet, report};
pub use redis_server::Redis;
pub use stack::{Orchestrator, Stack};
pub use times::{HOUR, between, ms, pending_wait, waits};
pub use wait::{eventually, within};
