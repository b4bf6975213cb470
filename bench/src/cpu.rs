//! The CPU time of processes, where Linux's /proc tells it.

use std::fs;

pub fn seconds(processes: impl IntoIterator<Item = Option<u32>>) -> Option<f64> {
    processes.into_iter().map(|id| of_living_threads(id?)).sum()
}

/// `schedstat` counts nanoseconds, where `stat` has only hundredths of a second.
fn of_living_threads(process: u32) -> Option<f64> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).ok()?.flatten();
    let lines = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    lines.filter_map(|line| line.split(' ').next()?.parse::<f64>().ok()).reduce(|a, b| a + b).map(|ns| ns / 1e9)
}
