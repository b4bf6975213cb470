//! What can be varied in a run. bench/README.md says what each does.

use std::num::NonZeroUsize;

use clap::Args;
use serde::Serialize;

#[derive(Args, Serialize)]
pub struct Knobs {
    #[arg(long, env = "BENCH_WORKERS", default_value = "1")]
    pub workers: NonZeroUsize,
    #[arg(long, env = "BENCH_SLOTS", default_value_t = 2_000)]
    pub slots: u32,
    #[arg(long, env = "BENCH_LANES", default_value = "4")]
    pub lanes: NonZeroUsize,
    #[arg(long, env = "BENCH_THREADS", default_value = "1")]
    pub threads: NonZeroUsize,
    #[arg(long, env = "BENCH_SERVER_THREADS", default_value = "1")]
    pub server_threads: NonZeroUsize,
    #[arg(long, env = "BENCH_GROUPS", default_value = "10000")]
    pub groups: NonZeroUsize,
    #[arg(long, env = "BENCH_SCHEDULED", default_value_t = 1_000_000)]
    pub scheduled: usize,
    #[arg(long, env = "BENCH_LOG_LEVEL", default_value = "error")]
    pub log_level: String,
    #[arg(long, env = "BENCH_METRICS", default_value_t = true, action = clap::ArgAction::Set)]
    pub metrics: bool,
    #[arg(long, env = "BENCH_TRACE_SHARE")]
    pub trace_share: Option<f64>,
    #[arg(long, env = "BENCH_STREAMS", default_value = "1")]
    pub streams: NonZeroUsize,
    #[arg(long, env = "BENCH_REPLICAS", default_value = "1")]
    pub replicas: NonZeroUsize,
    #[arg(long, env = "BENCH_QUEUES", default_value = "1")]
    pub queues: NonZeroUsize,
    #[arg(long, env = "BENCH_BATCH", default_value = "1000")]
    pub batch: NonZeroUsize,
    #[arg(long, env = "BENCH_SINGLES", default_value = "64")]
    pub singles: NonZeroUsize,
    #[arg(long, env = "BENCH_INPUT_BYTES", default_value = "100")]
    pub input_bytes: usize,
    #[arg(long, env = "BENCH_HANDLER_MS", default_value = "0")]
    pub handler_ms: u64,
    #[arg(long, env = "BENCH_SKIP_MEMORY")]
    pub skip_memory: bool,
}
