use std::io;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};

/// The signals that ask a process to end: SIGINT (Ctrl-C) and SIGTERM.
pub struct Signals {
    #[cfg(unix)]
    kinds: [Signal; 2],
}

impl Signals {
    /// From here on those signals no longer kill the process.
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            #[cfg(unix)]
            kinds: [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?],
        })
    }

    pub async fn next(&mut self) {
        #[cfg(unix)]
        {
            let [interrupt, terminate] = &mut self.kinds;
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        }
        #[cfg(not(unix))]
        let _ = tokio::signal::ctrl_c().await;
    }
}
