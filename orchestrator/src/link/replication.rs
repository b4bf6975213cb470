//! How many replicas a write must reach before it is acknowledged.

use std::{ops::RangeInclusive, time::Duration};

use tokio::time::Instant;

const CLUSTER_SLOTS: u16 = 16_384;

/// A primary as one probe found it.
pub struct Sighting {
    pub address: String,
    pub slots: Vec<RangeInclusive<u16>>,
    /// `None` if it did not answer.
    pub replicas: Option<u32>,
    /// Whoever decides on failovers still calls it the primary.
    pub confirmed: bool,
}

pub struct Replication {
    fixed: Option<u32>,
    failover_time: Duration,
    primaries: Vec<Known>,
}

struct Known {
    sighting: Sighting,
    /// When it last had a replica, for as long as that matters.
    last_replicated: Option<Instant>,
}

impl Replication {
    pub fn new(fixed: Option<u32>, failover_time: Duration) -> Self {
        Self { fixed, failover_time, primaries: Vec::new() }
    }

    /// A primary that loses its last replica may be the one that is cut off. It keeps needing one
    /// until a failover has had time to happen, and has not.
    pub fn observe(&mut self, sightings: impl Iterator<Item = Sighting>, now: Instant) {
        let learn = |sighting: Sighting| {
            let known = self.primaries.iter().find(|known| known.sighting.address == sighting.address);
            let before = known.and_then(|known| known.last_replicated);
            let last_replicated = match sighting.replicas {
                Some(1..) => Some(now),
                Some(0) if sighting.confirmed => before.filter(|&last| now - last < self.failover_time),
                _ => before,
            };
            Known { sighting, last_replicated }
        };
        self.primaries = sightings.map(learn).collect();
    }

    /// `None` if the primary that holds `key` is known to have fewer.
    pub fn required(&self, key: &[u8]) -> Option<u32> {
        let hash_tag = key.split(|byte| b"{}".contains(byte)).nth(1).unwrap_or(key);
        let slot = crc16::State::<crc16::XMODEM>::calculate(hash_tag) % CLUSTER_SLOTS;
        let primary =
            self.primaries.iter().find(|known| known.sighting.slots.iter().any(|slots| slots.contains(&slot)));
        primary.map_or(Some(self.fixed.unwrap_or(0)), |primary| self.required_of(primary))
    }

    /// Whether no primary has the replicas that its writes need.
    pub fn is_short(&self) -> bool {
        self.primaries.iter().all(|known| self.required_of(known).is_none())
    }

    fn required_of(&self, primary: &Known) -> Option<u32> {
        let required = self.fixed.unwrap_or(primary.last_replicated.is_some().into());
        primary.sighting.replicas.is_none_or(|count| count >= required).then_some(required)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The replicas required after each sighting: seconds, address, replicas, confirmed.
    fn required(fixed: Option<u32>, sightings: &[(u64, &str, Option<u32>, bool)]) -> Vec<Option<u32>> {
        let (mut replication, start) = (Replication::new(fixed, Duration::from_secs(30)), Instant::now());
        let see = |&(seconds, address, replicas, confirmed): &(u64, &str, _, _)| {
            let sighting = Sighting { address: address.into(), slots: vec![0..=u16::MAX], replicas, confirmed };
            replication.observe([sighting].into_iter(), start + Duration::from_secs(seconds));
            replication.required(b"key")
        };
        sightings.iter().map(see).collect()
    }

    #[test]
    fn a_primary_that_loses_its_last_replica_needs_one_until_a_failover_would_be_over() {
        let sightings = [(0, "a", Some(0), true), (1, "a", Some(2), true), (30, "a", Some(0), true)];
        assert_eq!(
            required(None, &[&sightings[..], &[(31, "a", Some(0), true)]].concat()),
            [Some(0), Some(1), None, Some(0)]
        );
    }

    #[test]
    fn it_needs_one_for_as_long_as_nobody_confirms_it() {
        let sightings = [(0, "a", Some(1), true), (99, "a", Some(0), false), (100, "a", None, true)];
        assert_eq!(required(None, &sightings), [Some(1), None, Some(1)]);
    }

    #[test]
    fn a_promoted_replica_starts_with_no_such_debt() {
        assert_eq!(required(None, &[(0, "a", Some(1), true), (1, "b", Some(0), true)]), [Some(1), Some(0)]);
    }

    #[test]
    fn a_setting_fixes_the_count() {
        assert_eq!(required(Some(2), &[(0, "a", Some(1), true), (1, "a", Some(3), true)]), [None, Some(2)]);
        assert_eq!(required(Some(0), &[(0, "a", Some(3), true)]), [Some(0)]);
    }
}
