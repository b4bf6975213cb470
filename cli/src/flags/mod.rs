//! Flags that several commands share.

mod filter;
mod job;
mod log;
mod pool;
mod process;
mod retry;
mod server;

use std::{fs::File, io, io::Read, path::Path};

pub use filter::FilterFlags;
pub use job::{JobFlags, duration, label};
pub use pool::PoolFlags;
pub use process::{ProcessFlags, block_on};
use retake_proto::{Invalid, limits};
pub use server::{AccessFlags, ClientFlags, Named, ServerFlags};

/// Reads the file that `flag` names, or stdin for `-`, without its byte order mark.
pub fn read_text(flag: &str, path: &Path) -> Result<String, Invalid> {
    const MARK: &str = "\u{feff}";
    let refuse = |problem: String| Invalid::new(flag, format!("{}: {problem}", path.display()));
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(path).map_err(|error| refuse(error.to_string()))?),
    };
    let (mut bytes, most) = (Vec::new(), limits::PAYLOAD + MARK.len());
    if source.take(most as u64 + 1).read_to_end(&mut bytes).map_err(|error| refuse(error.to_string()))? > most {
        return Err(refuse(format!("is over the limit of {} MiB", limits::PAYLOAD >> 20)));
    }
    let text = String::from_utf8(bytes).map_err(|_| refuse("is not UTF-8 text".into()))?;
    Ok(text.strip_prefix(MARK).unwrap_or(&text).to_owned())
}
