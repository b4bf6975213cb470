use std::{io, process::Stdio};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

/// Waits for its stdin to close, which the kernel does when this process dies, and then kills its own group.
const WATCHDOG: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";

/// A process group that is killed when this is dropped or this process dies, even by SIGKILL.
pub struct Group {
    id: Pid,
    /// The group's leader. While it is not reaped, no other group can get its id.
    _watchdog: Child,
}

impl Group {
    /// Starts `command` in a new group.
    pub fn spawn(command: &mut Command) -> io::Result<(Self, Child)> {
        let watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG])
            .env_clear()
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map_err(|error| io::Error::new(error.kind(), format!("/bin/sh is needed to watch over it: {error}")))?;
        let id = watchdog.id().and_then(|id| Pid::from_raw(id.cast_signed())).expect("a new process has an id");
        let group = Self { id, _watchdog: watchdog };
        Ok((group, command.process_group(id.as_raw_pid()).kill_on_drop(true).spawn()?))
    }

    /// Asks every process in the group to end, with SIGTERM.
    pub fn terminate(&self) {
        _ = kill_process_group(self.id, Signal::TERM);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        _ = kill_process_group(self.id, Signal::KILL);
    }
}
