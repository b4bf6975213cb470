//! A Redis that only this process's user can reach, and that cannot outlive the process.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail};
use retake_worker::process::Group;
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    process::{Child, Command},
    time::{Instant, sleep, timeout},
};

const SETTINGS: [(&str, &str); 6] = [
    ("--port", "0"),
    ("--unixsocketperm", "700"),
    ("--appendonly", "yes"),
    ("--appendfsync", "always"),
    ("--maxmemory-policy", "noeviction"),
    ("--save", ""),
];
const POLL: Duration = Duration::from_millis(10);

pub struct PrivateRedis {
    running: (Group, Child),
    launcher: Launcher,
}

struct Launcher {
    program: PathBuf,
    data_dir: PathBuf,
    lock: File,
    /// Apart from the data, whose path may be too long for a socket's or unfit for a URL.
    socket_dir: TempDir,
}

impl PrivateRedis {
    /// Returns once Redis has loaded its data.
    pub async fn start(program: Option<PathBuf>, data_dir: &Path) -> anyhow::Result<Self> {
        let program =
            program.or_else(|| ["redis-server", "valkey-server"].into_iter().find_map(|name| which::which(name).ok()));
        let program = program.context(
            "retake dev needs redis-server or valkey-server on PATH: \
             install one with `apt install redis-server`, `dnf install valkey` or `brew install redis`",
        )?;
        let lock = lock(data_dir).await.with_context(|| format!("cannot use {}", data_dir.display()))?;
        let private = Permissions::from_mode(0o700);
        let socket_dir = tempfile::Builder::new().prefix("retake-").permissions(private).tempdir_in("/tmp")?;
        let launcher = Launcher { program, data_dir: data_dir.to_owned(), lock, socket_dir };
        Ok(Self { running: launcher.launch().await?, launcher })
    }

    pub fn url(&self) -> String {
        format!("unix://{}", self.launcher.socket().display())
    }

    /// Starts Redis again whenever it dies. Returns only when that fails.
    pub async fn keep_running(&mut self) -> anyhow::Error {
        loop {
            let status =
                self.running.1.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
            tracing::warn!("Redis ended ({status}). Starting it again");
            sleep(Duration::from_millis(200)).await;
            match self.launcher.launch().await {
                Ok(running) => self.running = running,
                Err(error) => return error,
            }
        }
    }

    pub async fn stop(mut self) {
        self.running.0.terminate();
        // Every write is on disk already, so a Redis that lingers is simply killed.
        _ = timeout(Duration::from_secs(2), self.running.1.wait()).await;
    }
}

impl Launcher {
    fn socket(&self) -> PathBuf {
        self.socket_dir.path().join("redis.sock")
    }

    async fn launch(&self) -> anyhow::Result<(Group, Child)> {
        let log_path = self.data_dir.join("redis.log");
        let log = File::create(&log_path)?;
        let mut command = Command::new(&self.program);
        command.args(SETTINGS.iter().flat_map(|(name, value)| [name, value]));
        command.arg("--unixsocket").arg(self.socket()).arg("--dir").arg(std::path::absolute(&self.data_dir)?);
        // With the lock as its stdin, the data stays locked for as long as either process lives.
        command.stdin(self.lock.try_clone()?).stdout(log.try_clone()?).stderr(log);
        let (group, mut child) =
            Group::spawn(&mut command).with_context(|| format!("cannot run {}", self.program.display()))?;
        while !self.answers().await.unwrap_or(false) {
            if let Some(status) = child.try_wait()? {
                let log = fs::read_to_string(&log_path).unwrap_or_default();
                let last = log.lines().last().unwrap_or_default();
                bail!("Redis did not start ({status}). {} ends with: {last}", log_path.display());
            }
            sleep(POLL).await;
        }
        Ok((group, child))
    }

    async fn answers(&self) -> io::Result<bool> {
        let mut stream = UnixStream::connect(self.socket()).await?;
        stream.write_all(b"PING\r\n").await?;
        // While it loads, Redis answers with an error, which starts with `-`.
        Ok(stream.read_u8().await? == b'+')
    }
}

async fn lock(data_dir: &Path) -> anyhow::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(data_dir)?;
    let lock = File::create(data_dir.join("lock"))?;
    // The Redis of a run that was just killed may need a moment to go.
    let deadline = Instant::now() + Duration::from_millis(500);
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => sleep(POLL).await,
            Err(TryLockError::WouldBlock) => bail!("another retake dev is using it; stop that one, or give --data-dir"),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
}
