//! Lua scripts, and calls to them.

use redis::{Arg, Cmd, ToRedisArgs};

pub struct Script {
    source: String,
    hash: String,
}

impl Script {
    /// A script that runs even when Redis is full, so that accepted jobs still finish.
    pub fn new(body: &str) -> Self {
        Self::from_source(format!("#!lua flags=allow-oom\n{body}"))
    }

    /// A script that a full Redis refuses.
    pub fn needing_room(body: &str) -> Self {
        Self::from_source(format!("#!lua\n{body}"))
    }

    fn from_source(source: String) -> Self {
        Self { hash: redis::Script::new(&source).get_hash().to_owned(), source }
    }

    /// The first key decides which node of a Cluster gets the call.
    pub fn call<K: AsRef<[u8]>>(&'static self, keys: &[K]) -> Call {
        let mut command = redis::cmd("EVALSHA");
        command.arg(&self.hash).arg(keys.len());
        keys.iter().for_each(|key| _ = command.arg(key.as_ref()));
        let preamble = command.args_iter().len();
        Call { script: self, key: keys[0].as_ref().to_vec(), command, preamble }
    }
}

pub struct Call {
    script: &'static Script,
    key: Vec<u8>,
    command: Cmd,
    /// The words of the command that come before the arguments.
    preamble: usize,
}

impl Call {
    pub fn arg(&mut self, argument: impl ToRedisArgs) -> &mut Self {
        self.command.arg(argument);
        self
    }

    pub fn argument_count(&self) -> usize {
        self.command.args_iter().len() - self.preamble
    }

    pub(super) fn key(&self) -> &[u8] {
        &self.key
    }

    pub(super) fn by_hash(&self) -> &Cmd {
        &self.command
    }

    /// For a server that has not seen the script. Unlike `SCRIPT LOAD`, this follows the key.
    pub(super) fn with_source(&self) -> Cmd {
        let mut command = redis::cmd("EVAL");
        command.arg(&self.script.source);
        for argument in self.command.args_iter().skip(2) {
            if let Arg::Simple(bytes) = argument {
                command.arg(bytes);
            }
        }
        command
    }
}
