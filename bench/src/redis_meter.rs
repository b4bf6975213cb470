//! What Redis says of its own work.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use redis::{AsyncConnectionConfig, InfoDict, aio::MultiplexedConnection};

pub struct RedisMeter(MultiplexedConnection);

impl RedisMeter {
    pub async fn of_empty_database(url: &str) -> Result<Self> {
        let patient = AsyncConnectionConfig::new().set_response_timeout(None);
        let mut connection = redis::Client::open(url)?.get_multiplexed_async_connection_with_config(&patient).await?;
        let keys = redis::cmd("DBSIZE").query_async::<u64>(&mut connection).await?;
        ensure!(keys == 0, "the Redis database must be empty");
        Ok(Self(connection))
    }

    pub async fn cpu_seconds(&self) -> Result<f64> {
        self.sum("cpu", &["used_cpu_user", "used_cpu_sys"]).await
    }

    /// After a pause in which Redis flushes its buffers.
    pub async fn settled_bytes(&self) -> Result<f64> {
        tokio::time::sleep(Duration::from_millis(1_100)).await;
        self.sum("memory", &["used_memory"]).await
    }

    async fn sum(&self, section: &str, fields: &[&str]) -> Result<f64> {
        let info: InfoDict = redis::cmd("INFO").arg(section).query_async(&mut self.0.clone()).await?;
        fields.iter().map(|field| info.get::<f64>(field).with_context(|| format!("INFO lacks {field}"))).sum()
    }
}
