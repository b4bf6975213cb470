//! Reads what matters to Retake out of a primary's `INFO`.

use anyhow::ensure;

use super::{connection::Primary, replication::Sighting};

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
        let is_online =
            |n: &u32| info.get::<String>(&format!("slave{n}")).is_some_and(|it| it.contains("state=online"));
        (0..info.get("connected_slaves").unwrap_or(0)).filter(is_online).count() as u32
    });
    Sighting { address: primary.address.to_string(), slots: primary.slots.clone(), replicas, confirmed }
}
