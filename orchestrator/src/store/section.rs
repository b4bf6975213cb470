//! A commit's variadic commands, and how they are sent.
//!
//! Most of a commit's time in Redis goes on its arguments. So they are sent in columns, and a column that repeats one
//! value, or an earlier column, is not spelt out.

use prost::Message;
use redis::ToRedisArgs;

use super::keys::Table;
use crate::link::Call;

/// Lua's `unpack` fails at 8,000 values.
pub const MOST_ROWS: usize = 2_000;

/// In the order in which they run: a batch never removes what it has added.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verb {
    Guard,
    Hdel,
    Zrem,
    Hset,
    Zadd,
    Choose,
}

pub struct Section {
    pub verb: Verb,
    pub table: Table,
    /// The second is for the commands that take pairs.
    columns: [Column; 2],
    /// Each with the last row that it is for.
    stamps: Vec<(u64, u16)>,
}

/// Values, end to end.
#[derive(Default, PartialEq)]
struct Column {
    ends: Vec<usize>,
    bytes: Vec<u8>,
}

/// The columns that a call has spelt out, each with the place in `ARGV` of its first value.
#[derive(Default)]
pub struct Sent<'a>(Vec<(&'a Column, usize)>);

impl Section {
    pub fn new(verb: Verb, table: Table) -> Self {
        Self { verb, table, columns: Default::default(), stamps: Vec::new() }
    }

    pub fn has_room(&self) -> bool {
        self.columns[0].ends.len() < MOST_ROWS
    }

    pub fn push(&mut self, argument: &[u8]) -> &mut Self {
        let column = self.next_column();
        column.bytes.extend_from_slice(argument);
        column.ends.push(column.bytes.len());
        self
    }

    pub fn push_number(&mut self, number: u64) -> &mut Self {
        self.push(itoa::Buffer::new().format(number).as_bytes())
    }

    pub fn push_stamped(&mut self, stamp: u64, record: &impl Message) -> &mut Self {
        let bytes = &mut self.next_column().bytes;
        bytes.extend(stamp.to_le_bytes());
        record.encode_raw(bytes);
        self.push(&[])
    }

    pub fn push_guard(&mut self, field: &[u8], stamp: u64) {
        self.push(field).stamps.pop_if(|(previous, _)| *previous == stamp);
        self.stamps.push((stamp, self.columns[0].ends.len() as u16));
    }

    fn takes_pairs(&self) -> bool {
        matches!(self.verb, Verb::Hset | Verb::Zadd)
    }

    fn next_column(&mut self) -> &mut Column {
        let is_second = self.takes_pairs() && self.columns[1].ends.len() < self.columns[0].ends.len();
        &mut self.columns[usize::from(is_second)]
    }

    /// `key` is the place of its table among the call's keys.
    pub fn send<'a>(&'a self, call: &mut Call, key: usize, sent: &mut Sent<'a>) {
        let name = match self.verb {
            Verb::Guard => "GUARD",
            Verb::Hdel => "HDEL",
            Verb::Zrem => "ZREM",
            Verb::Hset => "HSET",
            Verb::Zadd => "ZADD",
            Verb::Choose => "CHOSEN",
        };
        call.arg(name).arg(key).arg(self.columns[0].ends.len());
        for column in &self.columns[..1 + usize::from(self.takes_pairs())] {
            column.send(call, self.takes_pairs(), sent);
        }
        if self.verb == Verb::Guard {
            let packed = |(stamp, row): &(u64, u16)| stamp.to_le_bytes().into_iter().chain(row.to_le_bytes());
            call.arg(self.stamps.iter().flat_map(packed).collect::<Vec<_>>());
        }
    }
}

/// A command that is in no section.
pub fn send_command(call: &mut Call, name: &str, key: usize, arguments: impl ToRedisArgs) {
    let arguments = arguments.to_redis_args();
    call.arg(name).arg(key).arg(arguments.len()).arg("EACH").arg(arguments);
}

impl Column {
    fn values(&self) -> impl Iterator<Item = &[u8]> {
        self.ends.iter().scan(0, |start, &end| Some(&self.bytes[std::mem::replace(start, end)..end]))
    }

    fn send<'a>(&'a self, call: &mut Call, may_repeat: bool, sent: &mut Sent<'a>) {
        let first = &self.bytes[..self.ends[0]];
        if may_repeat && self.values().all(|value| value == first) {
            call.arg("ALL").arg(first);
        } else if let Some((_, place)) = sent.0.iter().find(|(earlier, _)| *earlier == self) {
            call.arg(place);
        } else {
            sent.0.push((self, call.arg("EACH").argument_count() + 1));
            self.values().for_each(|value| _ = call.arg(value));
        }
    }
}
