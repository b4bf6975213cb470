//! Finds the primaries behind the addresses that the user gave, and connects to them.

use std::{collections::HashMap, fmt, time::Duration};

use anyhow::{Context, ensure};
use futures_util::future::{join_all, select_ok};
use parking_lot::Mutex;
use rand::seq::IndexedRandom;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, ErrorKind, InfoDict, IntoConnectionInfo,
    RedisConnectionInfo, RedisResult, TlsCertificates,
    aio::{MultiplexedConnection, PubSub},
    cluster::ClusterClient,
    io::tcp::TcpSettings,
};

use super::connection::{Connection, Primary, Transport, moved, within};
use crate::Settings;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Topology {
    seeds: Vec<ConnectionInfo>,
    /// A Cluster's primaries as last seen, for when every seed is gone.
    discovered: Mutex<Vec<ConnectionAddr>>,
    sentinel: Option<Sentinel>,
    certificates: Option<TlsCertificates>,
}

struct Sentinel {
    primary: String,
    login: RedisConnectionInfo,
}

/// What the Sentinels, if any, make of a connection's primary.
pub struct Standing {
    pub superseded: bool,
    pub confirmed: bool,
}

impl Topology {
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let parse = |url: &str| anyhow::Ok(url.trim().into_connection_info()?.set_tcp_settings(tcp_settings()));
        let seeds = settings.redis.split(',').map(parse).collect::<anyhow::Result<Vec<_>>>();
        let seeds =
            seeds.context("--redis must be like redis://HOST:PORT, with a password's special characters %-encoded")?;
        let sentinel = settings.sentinel_primary.clone().map(|primary| {
            let login = settings.sentinel_password.iter().fold(Default::default(), RedisConnectionInfo::set_password);
            Sentinel { primary, login: settings.sentinel_user.iter().fold(login, RedisConnectionInfo::set_username) }
        });
        let read = |path| std::fs::read(path).with_context(|| format!("cannot read --redis-ca-file {path:?}"));
        let authority = settings.redis_ca_file.as_ref().map(read).transpose()?;
        let is_tls = matches!(seeds[0].addr(), ConnectionAddr::TcpTls { .. });
        ensure!(is_tls || authority.is_none(), "--redis-ca-file needs a rediss:// URL");
        let certificates = authority.map(|pem| TlsCertificates { client_tls: None, root_cert: Some(pem) });
        Ok(Self { seeds, discovered: Mutex::default(), sentinel, certificates })
    }

    pub async fn connect(&self) -> RedisResult<Connection> {
        let candidates = match &self.sentinel {
            Some(sentinel) => vec![self.ask_sentinels(sentinel).await?.0],
            None => self.seeds.iter().map(|seed| seed.addr().clone()).chain(self.discovered.lock().clone()).collect(),
        };
        let probes = candidates.iter().map(|address| Box::pin(self.connect_through(address, &candidates)));
        Ok(select_ok(probes).await?.0)
    }

    async fn connect_through(&self, address: &ConnectionAddr, peers: &[ConnectionAddr]) -> RedisResult<Connection> {
        let mut node = self.dial(self.login_at(address)).await?;
        let info: InfoDict = redis::cmd("INFO").query_async(&mut node).await?;
        if info.get("cluster_enabled") != Some(1) {
            return match info.get::<String>("role").as_deref() {
                Some("master") => Ok(Connection::new(address.clone(), Transport::Node(node))),
                Some(_) => Err((ErrorKind::Client, "it is a replica, not a primary").into()),
                None => Err((ErrorKind::InvalidClientConfig, "it is a Sentinel: set --sentinel-primary").into()),
            };
        }
        let cluster = ClusterClient::builder(peers.iter().map(|peer| self.login_at(peer)))
            .tcp_settings(tcp_settings())
            .connection_timeout(CONNECT_TIMEOUT)
            .response_timeout(RESPONSE_TIMEOUT)
            .retries(3)
            .min_retry_wait(2)
            .max_retry_wait(50);
        let cluster = self.certificates.iter().cloned().fold(cluster, |cluster, authority| cluster.certs(authority));
        Ok(Connection::new(address.clone(), Transport::Cluster(cluster.build()?.get_async_connection().await?)))
    }

    pub async fn standing(&self, connection: &Connection) -> Standing {
        let Some(sentinel) = &self.sentinel else { return Standing { superseded: false, confirmed: true } };
        match self.ask_sentinels(sentinel).await {
            Ok((primary, quorate)) => Standing { superseded: primary != connection.address, confirmed: quorate },
            Err(_) => Standing { superseded: false, confirmed: false },
        }
    }

    /// The primary according to the Sentinel with the latest configuration, and whether that one
    /// can reach a quorum: one that is cut off still names the old primary.
    async fn ask_sentinels(&self, sentinel: &Sentinel) -> RedisResult<(ConnectionAddr, bool)> {
        let ask = async |seed: &ConnectionInfo| {
            let mut node = self.dial(seed.clone().set_redis_settings(sentinel.login.clone())).await?;
            let question = |what| redis::cmd("SENTINEL").arg(what).arg(&sentinel.primary).take();
            let primary: HashMap<String, String> = question("MASTER").query_async(&mut node).await?;
            let (host, port) = question("GET-MASTER-ADDR-BY-NAME").query_async(&mut node).await?;
            let quorate = question("CKQUORUM").exec_async(&mut node).await.is_ok();
            let epoch = primary.get("config-epoch").and_then(|epoch| epoch.parse::<u64>().ok());
            RedisResult::Ok((epoch, quorate, moved(seed.addr(), host, port)))
        };
        let answers = join_all(self.seeds.iter().map(|seed| within(CONNECT_TIMEOUT, ask(seed)))).await;
        let rank = |answer: &RedisResult<_>| answer.as_ref().ok().map(|&(epoch, quorate, _)| (epoch, quorate));
        let (_, quorate, primary) = answers.into_iter().max_by_key(rank).expect("there is a seed")?;
        Ok((primary, quorate))
    }

    pub fn remember(&self, primaries: &[Primary]) {
        if primaries.len() > 1 {
            *self.discovered.lock() = primaries.iter().map(|primary| primary.address.clone()).collect();
        }
    }

    /// Any node of a Cluster hears every message, so a random one gets past a dead one.
    pub async fn subscriber(&self, connection: &Connection) -> RedisResult<PubSub> {
        let address = self.discovered.lock().choose(&mut rand::rng()).unwrap_or(&connection.address).clone();
        within(CONNECT_TIMEOUT, self.client(self.login_at(&address))?.get_async_pubsub()).await
    }

    fn login_at(&self, address: &ConnectionAddr) -> ConnectionInfo {
        self.seeds[0].clone().set_addr(address.clone())
    }

    fn client(&self, login: ConnectionInfo) -> RedisResult<Client> {
        match &self.certificates {
            Some(certificates) => Client::build_with_tls(login, certificates.clone()),
            None => Client::open(login),
        }
    }

    async fn dial(&self, login: ConnectionInfo) -> RedisResult<MultiplexedConnection> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(RESPONSE_TIMEOUT));
        self.client(login)?.get_multiplexed_async_connection_with_config(&config).await
    }
}

/// The addresses alone, never a password.
impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.seeds.iter().map(|seed| seed.addr().to_string()).collect::<Vec<_>>().join(","))
    }
}

fn tcp_settings() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}
