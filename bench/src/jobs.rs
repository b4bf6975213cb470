//! The job that every scenario submits.

use retake_client::NewJob;
use serde::{Deserialize, Serialize};

/// The handler's name, and so the queue's.
pub const HANDLER: &str = "bench";

#[derive(Deserialize, Serialize)]
pub struct Input {
    pub i: usize,
    pad: String,
}

impl Input {
    pub fn padded(i: usize, bytes: usize) -> Self {
        Self { i, pad: "x".repeat(bytes) }
    }
}

#[derive(Deserialize, Serialize)]
pub struct Output {
    pub ok: usize,
}

/// About 100 bytes.
pub fn input(i: usize) -> Input {
    Input::padded(i, 80)
}

pub fn numbered(i: usize) -> NewJob {
    NewJob::handler(HANDLER).input(input(i))
}
