//! One open connection, to a server or to a Cluster.

use std::{ops::RangeInclusive, time::Duration};

use futures_util::future::join_all;
use indexmap::IndexMap;
use redis::{
    Cmd, ConnectionAddr, InfoDict, Pipeline, RedisResult, Value,
    aio::MultiplexedConnection,
    cluster_async::ClusterConnection,
    cluster_routing::{Route, RoutingInfo, SingleNodeRoutingInfo, SlotAddr},
    from_redis_value,
};

pub struct Connection {
    /// For a Cluster, the node through which it was found.
    pub address: ConnectionAddr,
    transport: Transport,
}

pub enum Transport {
    Node(MultiplexedConnection),
    Cluster(ClusterConnection),
}

pub struct Primary {
    pub address: ConnectionAddr,
    pub slots: Vec<RangeInclusive<u16>>,
    /// `None` if it did not answer.
    pub info: Option<InfoDict>,
}

impl Connection {
    pub fn new(address: ConnectionAddr, transport: Transport) -> Self {
        Self { address, transport }
    }

    pub async fn send(&self, key: &[u8], command: &Cmd) -> RedisResult<Value> {
        let answer = match &self.transport {
            Transport::Node(node) => node.clone().send_packed_command(command).await,
            Transport::Cluster(cluster) => {
                cluster.clone().route_command(command.clone(), RoutingInfo::SingleNode(primary_of(key))).await
            }
        };
        match answer? {
            Value::ServerError(error) => Err(error.into()),
            answer => Ok(answer),
        }
    }

    pub async fn send_all(&self, key: &[u8], pipeline: Pipeline) -> RedisResult<Vec<Value>> {
        let count = pipeline.len();
        match &self.transport {
            Transport::Node(node) => node.clone().send_packed_commands(&pipeline, 0, count).await,
            Transport::Cluster(cluster) => cluster.clone().route_pipeline(pipeline, 0, count, primary_of(key)).await,
        }
    }

    /// Every primary, with one section of its `INFO`.
    pub async fn primaries(&self, section: &str) -> RedisResult<Vec<Primary>> {
        let question = redis::cmd("INFO").arg(section).take();
        let Transport::Cluster(cluster) = &self.transport else {
            let info = Some(from_redis_value(self.send(b"", &question).await?)?);
            return Ok(vec![Primary { address: self.address.clone(), slots: vec![0..=u16::MAX], info }]);
        };

        let mut slots = IndexMap::<(String, u16), Vec<_>>::new();
        let ranges: Vec<Vec<Value>> = redis::cmd("CLUSTER").arg("SLOTS").query_async(&mut cluster.clone()).await?;
        for range in ranges {
            if let [Value::Int(first), Value::Int(last), Value::Array(primary), ..] = &range[..] {
                let address = from_redis_value(Value::Array(primary.iter().take(2).cloned().collect()))?;
                slots.entry(address).or_default().push(*first as u16..=*last as u16);
            }
        }
        let ask = async |((host, port), slots): ((String, u16), Vec<RangeInclusive<u16>>)| {
            let route = SingleNodeRoutingInfo::SpecificNode(Route::new(*slots[0].start(), SlotAddr::Master));
            let mut cluster = cluster.clone();
            let answer = cluster.route_command(question.clone(), RoutingInfo::SingleNode(route));
            let info = within(Duration::from_secs(1), answer).await.ok().and_then(|info| from_redis_value(info).ok());
            Primary { address: moved(&self.address, host, port), slots, info }
        };
        Ok(join_all(slots.into_iter().map(ask)).await)
    }
}

fn primary_of(key: &[u8]) -> SingleNodeRoutingInfo {
    SingleNodeRoutingInfo::SpecificNode(Route::with_key(key, SlotAddr::Master))
}

/// Another node, reached the same way as `known`.
pub fn moved(known: &ConnectionAddr, host: String, port: u16) -> ConnectionAddr {
    match known {
        ConnectionAddr::TcpTls { insecure, tls_params, .. } => {
            ConnectionAddr::TcpTls { host, port, insecure: *insecure, tls_params: tls_params.clone() }
        }
        _ => ConnectionAddr::Tcp(host, port),
    }
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
    tokio::time::timeout(limit, work).await.map_err(std::io::Error::from)?
}
