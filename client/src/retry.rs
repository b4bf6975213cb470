use std::time::Duration;

use retake_proto::{Exponential, RetryPolicy, time};

/// How often a job is tried, and how long it waits in between. Without a wait, attempts follow at once.
#[derive(Clone, Debug)]
#[must_use]
pub struct Retry(RetryPolicy);

impl Retry {
    /// At most this many attempts, the first included. One means at most once.
    pub fn attempts(attempts: u32) -> Self {
        Self(RetryPolicy { attempts: Some(attempts.try_into().unwrap_or(i32::MAX)), ..RetryPolicy::default() })
    }

    /// No limit on attempts. Needs a wait above zero.
    pub fn forever() -> Self {
        Self(RetryPolicy { forever: true, ..RetryPolicy::default() })
    }

    /// One more attempt after each of these waits.
    pub fn after(delays: impl IntoIterator<Item = Duration>) -> Self {
        Self(RetryPolicy::default()).delays(delays)
    }

    /// The same wait after every failure.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.0.delay = Some(time::to_proto(delay));
        self
    }

    /// The wait after the first failure, the second, and so on. The last one repeats.
    pub fn delays(mut self, delays: impl IntoIterator<Item = Duration>) -> Self {
        self.0.delays = delays.into_iter().map(time::to_proto).collect();
        self
    }

    /// Waits that grow from `initial`.
    pub fn exponential(self, initial: Duration) -> Self {
        self.growing(|growth| growth.initial = Some(time::to_proto(initial)))
    }

    /// What each exponential wait is multiplied by. Default 2.
    pub fn factor(self, factor: f64) -> Self {
        self.growing(|growth| growth.factor = Some(factor))
    }

    /// The longest exponential wait. Default: 1 hour, or the first wait if that is longer.
    pub fn max_delay(self, max: Duration) -> Self {
        self.growing(|growth| growth.max = Some(time::to_proto(max)))
    }

    /// 0 to 1: each exponential wait is shortened by a random share up to this. Default 0.2.
    pub fn jitter(self, jitter: f64) -> Self {
        self.growing(|growth| growth.jitter = Some(jitter))
    }

    fn growing(mut self, change: impl FnOnce(&mut Exponential)) -> Self {
        change(self.0.exponential.get_or_insert_default());
        self
    }

    /// Adds an error type that fails the job at once, though reported as transient.
    pub fn stop_on(mut self, error_type: impl Into<String>) -> Self {
        self.0.stop_on.push(error_type.into());
        self
    }

    /// A CEL condition on `error` and `attempt`, checked after each failure. False fails the job.
    pub fn when(mut self, condition: impl Into<String>) -> Self {
        self.0.when = condition.into();
        self
    }
}

impl From<Retry> for RetryPolicy {
    fn from(retry: Retry) -> Self {
        retry.0
    }
}
