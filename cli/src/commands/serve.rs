use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::Context;
use clap::Args;
use retake_orchestrator::{Orchestrator, Settings};
use retake_proto::DEFAULT_ADDRESS;
use retake_worker::Signals;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::{exit::Exit, flags::ProcessFlags, show::print};

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    listen: ListenFlag,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    pub process: ProcessFlags,
}

impl Serve {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let mut signals = Signals::listen()?;
        let scheme = if self.settings.tls_cert.is_some() { "https" } else { "http" };
        let (orchestrator, listener) = tokio::select! {
            opened = self.listen.open(self.settings) => opened?,
            () = signals.next() => return Ok(Exit::Success),
        };
        announce(scheme, listener.local_addr()?);
        let shutdown = CancellationToken::new();
        let serving = orchestrator.serve(listener, shutdown.clone());
        tokio::spawn(async move {
            signals.next().await;
            shutdown.cancel();
        });
        serving.await?;
        Ok(Exit::Success)
    }
}

#[derive(Args)]
pub struct ListenFlag {
    /// Where to listen. Port 0 takes any free one
    #[arg(long, env = "RETAKE_LISTEN", value_name = "ADDR", default_value = DEFAULT_ADDRESS, value_parser = address)]
    listen: SocketAddr,
}

impl ListenFlag {
    /// The port opens only once the orchestrator is ready, so that whoever can connect can also work.
    pub async fn open(&self, settings: Settings) -> anyhow::Result<(Orchestrator, TcpListener)> {
        let orchestrator = Orchestrator::connect(settings, self.listen).await?;
        let listener = TcpListener::bind(self.listen).await;
        Ok((orchestrator, listener.with_context(|| format!("cannot listen on {} (see --listen)", self.listen))?))
    }
}

/// Scripts wait for this line. A server is no worse for having nobody to read it.
pub fn announce(scheme: &str, address: SocketAddr) {
    _ = print(format_args!("Retake is listening on {scheme}://{address}"));
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let addresses = text.to_socket_addrs().map_err(|error| format!("{error}; expected HOST:PORT"))?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the host has no address".into())
}
