//! Stored playbooks and their versions.

use std::{collections::BTreeMap, sync::LazyLock};

use super::{Store, keys::Shared, parse};
use crate::link::{Call, Durability, Script};

const SOURCE: &str = include_str!("lua/playbook.lua");
static PLAYBOOK: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));
static PLAYBOOK_NEEDING_ROOM: LazyLock<Script> = LazyLock::new(|| Script::needing_room(SOURCE));

impl Store {
    /// The version that now holds `text`, or `None` if Redis is full.
    pub async fn put_playbook(&self, name: &str, text: &str) -> Option<u32> {
        let mut call = self.playbook_call(&PLAYBOOK_NEEDING_ROOM, name, "put");
        self.link.run_unless_full(call.arg(text)).await.map(parse)
    }

    /// Version 0 is the latest.
    pub async fn playbook(&self, name: &str, version: u32) -> Option<(u32, String)> {
        let mut call = self.playbook_call(&PLAYBOOK, name, "get");
        let (version, text): (u32, Option<String>) = parse(self.link.run(call.arg(version), Durability::Local).await);
        Some((version, text?))
    }

    /// Whether there was one.
    pub async fn delete_playbook(&self, name: &str) -> bool {
        parse::<u32>(self.link.run(&self.playbook_call(&PLAYBOOK, name, "delete"), Durability::Replicated).await) > 0
    }

    /// Each name's latest version.
    pub async fn playbooks(&self) -> BTreeMap<String, u32> {
        self.ask("HGETALL", &self.keys.shared(Shared::PlaybookVersions), |_| ()).await
    }

    fn playbook_call(&self, script: &'static Script, name: &str, action: &str) -> Call {
        let mut call = script.call(&[Shared::PlaybookVersions, Shared::PlaybookTexts].map(|key| self.keys.shared(key)));
        call.arg(name).arg(action);
        call
    }
}
