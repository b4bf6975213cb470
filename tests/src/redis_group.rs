//! Redis as people run it: with replicas, under Sentinels, and as a Cluster.

use std::{collections::HashMap, fs};

use futures_util::future::join_all;
use tempfile::TempDir;
use tokio::process::Command;

use crate::{Process, Redis, eventually, free_port, redis_server::program};

const SYNC_AT_ONCE: [&str; 2] = ["--repl-diskless-sync-delay", "0"];

impl Redis {
    /// A primary, and a replica that has caught up with it.
    pub async fn pair() -> [Self; 2] {
        let primary = Self::start_with(&SYNC_AT_ONCE).await;
        let replica = Self::start_with(&SYNC_AT_ONCE).await;
        replica.follow(&primary).await;
        [primary, replica]
    }

    pub async fn follow(&self, primary: &Self) {
        self.query::<()>(&["REPLICAOF", "127.0.0.1", &primary.port.to_string()]).await;
        primary.until_replicated().await;
    }

    pub async fn until_replicated(&self) {
        self.until_says(&["INFO", "replication"], "state=online").await;
    }

    pub async fn until_says(&self, command: &[&str], text: &str) {
        // A promotion closes connections.
        eventually(text, async || self.try_query::<String>(command).await.ok()?.contains(text).then_some(())).await;
    }
}

/// What `--redis` takes for several servers.
pub fn urls(servers: &[Redis]) -> String {
    servers.iter().map(Redis::url).collect::<Vec<_>>().join(",")
}

/// Three Sentinels that watch a primary, and let in one user.
pub struct Sentinels {
    ports: [u16; 3],
    pub processes: Vec<Process>,
    _directory: TempDir,
}

impl Sentinels {
    /// For `retake serve`.
    pub const ARGUMENTS: [&str; 6] =
        ["--sentinel-primary", "jobs", "--sentinel-user", "watcher", "--sentinel-password", "a-sentinel-password"];

    /// Returns once they know each other and a replica.
    pub async fn watching(primary: &Redis) -> Self {
        let (ports, directory) = ([(); 3].map(|()| free_port()), TempDir::new().unwrap());
        let [_, name, _, user, _, password] = Self::ARGUMENTS;
        let start = |port: &u16| {
            let file = directory.path().join(format!("{port}.conf"));
            let settings = format!(
                "bind 127.0.0.1\nport {port}\nuser default off\nuser {user} on >{password} &* +@all\n\
                 sentinel sentinel-user {user}\nsentinel sentinel-pass {password}\n\
                 sentinel monitor {name} 127.0.0.1 {} 2\n\
                 sentinel down-after-milliseconds {name} 2000\nsentinel failover-timeout {name} 5000\n",
                primary.port
            );
            fs::write(&file, settings).unwrap();
            Process::spawn(Command::new(program()).arg(file).arg("--sentinel").current_dir(&directory))
        };
        let processes: Vec<_> = ports.iter().map(start).collect();
        for process in &processes {
            process.stdout_line("+slave").await;
            eventually("peers", async || (process.stdout().matches("+sentinel ").count() >= 2).then_some(())).await;
        }
        Self { ports, processes, _directory: directory }
    }

    pub fn urls(&self) -> String {
        self.ports.map(|port| format!("redis://127.0.0.1:{port}")).join(",")
    }
}

/// Three primaries, and then any replicas.
pub struct Cluster {
    pub nodes: Vec<Redis>,
    /// Slots that are no longer with the primary that they began on.
    moved: HashMap<u16, usize>,
}

impl Cluster {
    const SLOTS_EACH: u16 = 5_462;

    pub async fn start() -> Self {
        let mut cluster = Self { nodes: Vec::new(), moved: HashMap::new() };
        for first in [0, 1, 2].map(|place| place * Self::SLOTS_EACH) {
            let slots = [first, (first + Self::SLOTS_EACH - 1).min(16_383)].map(|slot| slot.to_string());
            cluster.grow().await.query::<()>(&["CLUSTER", "ADDSLOTSRANGE", &slots[0], &slots[1]]).await;
        }
        join_all(cluster.nodes.iter().map(|node| node.until_says(&["CLUSTER", "INFO"], "cluster_state:ok"))).await;
        cluster
    }

    async fn grow(&mut self) -> &Redis {
        let bus = free_port().to_string();
        let settings = ["--cluster-enabled", "yes", "--cluster-port", &bus, "--cluster-node-timeout", "3000"];
        let node = Redis::start_with(&[&settings[..], &SYNC_AT_ONCE].concat()).await;
        node.query::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(self.nodes.len() + 1).to_string()]).await;
        for known in &self.nodes {
            known.query::<()>(&["CLUSTER", "MEET", "127.0.0.1", &node.port.to_string(), &bus]).await;
        }
        self.nodes.push_mut(node)
    }

    pub async fn add_replica_of(&mut self, primary: usize) {
        let id = self.id(primary).await;
        let replica = self.grow().await;
        eventually("the primary", async || replica.try_query::<()>(&["CLUSTER", "REPLICATE", &id]).await.ok()).await;
        // A replica stands for election only once it knows the voters, and has been in step with its primary.
        replica.until_says(&["CLUSTER", "INFO"], "cluster_state:ok").await;
        replica.until_says(&["INFO", "replication"], "master_link_status:up").await;
        replica.query::<()>(&["CONFIG", "SET", "cluster-replica-validity-factor", "0"]).await;
        self.nodes[primary].until_replicated().await;
        let role = format!("slave {id}");
        join_all(self.nodes.iter().map(async |node| node.until_says(&["CLUSTER", "NODES"], &role).await)).await;
    }

    /// The slot of a hash tag, and the primary that has it.
    pub async fn home_of(&self, tag: &str) -> (u16, usize) {
        let slot: u16 = self.nodes[0].query(&["CLUSTER", "KEYSLOT", tag]).await;
        (slot, self.moved.get(&slot).copied().unwrap_or((slot / Self::SLOTS_EACH).into()))
    }

    /// Moves a hash tag's slot to the next primary, a few keys at a time, as `redis-cli --cluster reshard` does.
    pub async fn move_on(&mut self, tag: &str) {
        let (number, from) = self.home_of(tag).await;
        let (slot, to) = (number.to_string(), (from + 1) % 3);
        let (source, target, target_id) = (&self.nodes[from], &self.nodes[to], self.id(to).await);
        target.query::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &self.id(from).await]).await;
        source.query::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &target_id]).await;
        let port = target.port.to_string();
        while let Some(key) = source.query::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", &slot, "1"]).await.pop() {
            source.query::<()>(&["MIGRATE", "127.0.0.1", &port, &key, "0", "60000"]).await;
        }
        for node in [target, source, &self.nodes[(to + 1) % 3]] {
            node.query::<()>(&["CLUSTER", "SETSLOT", &slot, "NODE", &target_id]).await;
        }
        self.moved.insert(number, to);
    }

    async fn id(&self, node: usize) -> String {
        self.nodes[node].query(&["CLUSTER", "MYID"]).await
    }
}
