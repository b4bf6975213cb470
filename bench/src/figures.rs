//! Times and their summaries.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

/// Milliseconds on the wall clock, which all the processes share.
pub fn now_ms() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64() * 1_000.0
}

pub fn rounded(value: f64, decimals: u32) -> f64 {
    let scale = f64::from(10_u32.pow(decimals));
    (value * scale).round() / scale
}

/// By nearest rank.
pub fn percentiles(samples_ms: &mut [f64]) -> Value {
    samples_ms.sort_unstable_by(f64::total_cmp);
    let [p50, p99] = [50, 99].map(|percent| rounded(samples_ms[(samples_ms.len() * percent).div_ceil(100) - 1], 3));
    json!({ "p50_ms": p50, "p99_ms": p99 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_smallest_sample_that_covers_its_share() {
        let mut samples: Vec<_> = (1..=500).rev().map(f64::from).collect();
        assert_eq!(percentiles(&mut samples), json!({ "p50_ms": 250.0, "p99_ms": 495.0 }));
        assert_eq!(percentiles(&mut [7.0]), json!({ "p50_ms": 7.0, "p99_ms": 7.0 }));
    }
}
