//! Reads what matters to Retake out of a primary's `INFO`.

use anyhow::ensure;

use super::{connection::Primary, replication::Sighting};

/// In seconds. A replica reports to its primary every second.
const LONGEST_LAG: u32 = 3;

/// Refuses a server that is too old or may evict jobs, and warns of one that forgets them.
pub fn check(primary: &Primary) -> anyhow::Result<()> {
    let Primary { address, info: Some(info), .. } = primary else { return Ok(()) };
    let text = |field| info.get::<String>(field).unwrap_or_default();

    let version = text("redis_version");
    let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
    ensure!(major.is_none_or(|major| major >= 7), "Redis at {address} is version {version}; Retake needs 7.0 or later");

    let policy = text("maxmemory_policy");
    ensure!(
        !policy.starts_with("allkeys-") || text("maxmemory") == "0",
        "Redis at {address} has maxmemory-policy {policy}, which deletes jobs when it is full; set it to noeviction"
    );
    if text("aof_enabled") == "0" {
        tracing::warn!(
            "Redis at {address} has no append-only file, so a restart of it loses jobs; \
             set `appendonly yes` and `appendfsync always`"
        );
    }
    Ok(())
}

pub fn sighting(primary: &Primary, confirmed: bool) -> Sighting {
    let replicas = primary.info.as_ref().map(|info| {
        let lines = (0..info.get("connected_slaves").unwrap_or(0_u32)).filter_map(|n| info.get(&format!("slave{n}")));
        lines.filter(|line: &String| is_following(line)).count() as u32
    });
    Sighting { address: primary.address.to_string(), slots: primary.slots.clone(), replicas, confirmed }
}

/// Redis lists a replica that has gone silent as online for a minute more.
fn is_following(replica: &str) -> bool {
    let lag = replica.split(',').find_map(|field| field.strip_prefix("lag=")?.parse::<u32>().ok());
    replica.contains("state=online") && lag.is_none_or(|seconds| seconds <= LONGEST_LAG)
}
