//! Parsed playbooks, so that a worker parses each once and not for every job.

use std::sync::{Arc, OnceLock};

use lru::LruCache;
use parking_lot::Mutex;
use retake_playbook::{Mistake, Playbook};

/// The most text that is kept, in bytes. The least recently used playbook goes first.
const CAPACITY: usize = 4 << 20;

/// Jobs that arrive together wait for one parse, outside the cache's lock.
type Parsed = Arc<OnceLock<Result<Arc<Playbook>, Mistake>>>;

pub(super) struct Cache(Mutex<Entries>);

struct Entries {
    by_text: LruCache<String, Parsed>,
    bytes: usize,
}

impl Default for Cache {
    fn default() -> Self {
        Self(Mutex::new(Entries { by_text: LruCache::unbounded(), bytes: 0 }))
    }
}

impl Cache {
    pub fn parse(&self, text: &str) -> Result<Arc<Playbook>, Mistake> {
        let parsed = self.0.lock().entry(text);
        parsed.get_or_init(|| Playbook::parse(text).map(Arc::new)).clone()
    }
}

impl Entries {
    fn entry(&mut self, text: &str) -> Parsed {
        if let Some(parsed) = self.by_text.get(text) {
            return parsed.clone();
        }
        self.bytes += text.len();
        while self.bytes > CAPACITY
            && let Some((oldest, _)) = self.by_text.pop_lru()
        {
            self.bytes -= oldest.len();
        }
        self.by_text.get_or_insert(text.into(), Parsed::default).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_playbook_is_parsed_once_until_others_crowd_it_out() {
        let cache = Cache::default();
        let (busy, idle) = ("steps: [log: busy]", "steps: [log: idle]");
        let first = [busy, idle].map(|text| cache.parse(text).unwrap());
        for number in 0..5 {
            cache.parse(&format!("steps: []\n#{number}{}", "x".repeat(1_000_000))).unwrap();
            assert!(Arc::ptr_eq(&first[0], &cache.parse(busy).unwrap()));
        }
        assert!(cache.0.lock().bytes <= CAPACITY);
        assert!(!Arc::ptr_eq(&first[1], &cache.parse(idle).unwrap()));
    }
}
