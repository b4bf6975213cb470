use clap::{Args, builder::FalseyValueParser};
use prost_types::Duration;
use retake_proto::{Exponential, RetryPolicy};

use super::job::duration;

#[derive(Args)]
#[command(next_help_heading = "Retries (for a handler, 3 attempts with exponential waits from 1s by default)")]
pub struct RetryFlags {
    /// The most attempts, the first included. Without a flag for the wait, there is none
    #[arg(long, env = "RETAKE_ATTEMPTS", value_name = "N", allow_negative_numbers = true)]
    attempts: Option<i32>,
    /// No limit on attempts. Needs a wait
    #[arg(long, env = "RETAKE_FOREVER", value_parser = FalseyValueParser::new())]
    forever: bool,
    /// The same wait after every failure
    #[arg(long, env = "RETAKE_RETRY_DELAY", value_name = "DURATION", value_parser = duration)]
    retry_delay: Option<Duration>,
    /// The wait after each failure, as in 5s,5m,2h. Alone, it allows one attempt after each
    #[arg(long, env = "RETAKE_RETRY_DELAYS", value_name = "LIST", value_parser = duration, value_delimiter = ',')]
    retry_delays: Vec<Duration>,
    /// Waits that grow from this one
    #[arg(long, env = "RETAKE_EXPONENTIAL", value_name = "DURATION", value_parser = duration)]
    exponential: Option<Duration>,
    /// What each exponential wait is multiplied by [default: 2]
    #[arg(long, env = "RETAKE_FACTOR", value_name = "NUMBER")]
    factor: Option<f64>,
    /// The longest exponential wait [default: 1h]
    #[arg(long, env = "RETAKE_MAX_DELAY", value_name = "DURATION", value_parser = duration)]
    max_delay: Option<Duration>,
    /// 0 to 1: each exponential wait is shortened by a random share up to this [default: 0.2]
    #[arg(long, env = "RETAKE_JITTER", value_name = "SHARE")]
    jitter: Option<f64>,
    /// An error type that fails the job at once. May be repeated
    #[arg(long, env = "RETAKE_STOP_ON", value_name = "TYPE", value_delimiter = ',')]
    stop_on: Vec<String>,
    /// Retry only while this CEL condition on `error` and `attempt` holds
    #[arg(long, env = "RETAKE_WHEN", value_name = "CONDITION")]
    when: Option<String>,
}

impl RetryFlags {
    pub fn into_policy(self) -> Option<RetryPolicy> {
        let growth =
            Exponential { initial: self.exponential, factor: self.factor, max: self.max_delay, jitter: self.jitter };
        let policy = RetryPolicy {
            attempts: self.attempts,
            forever: self.forever,
            delay: self.retry_delay,
            delays: self.retry_delays,
            exponential: (growth != Exponential::default()).then_some(growth),
            stop_on: self.stop_on,
            when: self.when.unwrap_or_default(),
        };
        policy.completed()
    }
}
