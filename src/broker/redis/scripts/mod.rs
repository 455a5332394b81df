//! What runs inside Redis. A script has the rights of its user, so a user who may only read changes nothing.

use redis::FromRedisValue;

use super::{connection::CallLimits, link::Link, reply};
use crate::broker::Result;

const OLDEST: &str = concat!(include_str!("task.lua"), include_str!("oldest.lua"));
const UNACKED: &str = include_str!("unacked.lua");
const MOVE: &str = concat!(include_str!("task.lua"), include_str!("move.lua"));

/// A Celery header is a timestamp or a name.
const MAX_HEADER_BYTES: usize = 64;

pub enum Entry {
    Body(Vec<u8>),
    /// The requested headers of a Celery task.
    Task(Vec<Option<String>>),
}

/// Up to `count` messages, oldest first, with each string cut to `max_bytes`. It returns fewer if they are large,
/// and none only at the list's end. Without `headers`, no message is read as a task.
pub async fn read_oldest(
    link: &Link,
    list: &str,
    (skip, count): (usize, usize),
    max_bytes: usize,
    headers: &[&str],
    limits: CallLimits,
) -> Result<Vec<Entry>> {
    // Lua's string indexes are 32-bit integers.
    let arguments = (skip, count, max_bytes.min(i32::MAX as usize), headers);
    let entries: Vec<Vec<Option<Vec<u8>>>> = run(link, OLDEST, list, arguments, limits).await?;
    let parse_entry = |fields: Vec<Option<Vec<u8>>>| {
        let mut fields = fields.into_iter();
        match fields.next().flatten() {
            Some(body) => Entry::Body(body),
            None => Entry::Task(fields.map(|field| Some(String::from_utf8_lossy(&field?).into())).collect()),
        }
    };
    Ok(entries.into_iter().map(parse_entry).collect())
}

/// One header of each of the oldest Celery messages.
pub async fn oldest_headers(link: &Link, list: &str, count: usize, header: &str) -> Result<Vec<Option<String>>> {
    let get_header = |entry| match entry {
        Entry::Task(mut headers) => headers.pop().flatten(),
        Entry::Body(_) => None,
    };
    Ok(read_oldest(link, list, (0, count), MAX_HEADER_BYTES, &[header], CallLimits::default())
        .await?
        .into_iter()
        .map(get_header)
        .collect())
}

/// The exchange, routing key and ETA for the first of `tags`, and for as many more as is cheap.
pub async fn unacked(link: &Link, hash: &str, tags: &[&str]) -> Result<Vec<Option<[String; 3]>>> {
    run(link, UNACKED, hash, tags, CallLimits::default()).await
}

pub struct MoveRequest<'a> {
    pub source: &'a str,
    pub destinations: &'a [String],
    /// For Celery, the queue of each destination. Empty for a plain list.
    pub queues: &'a [String],
    pub max_scanned: usize,
    pub max_moved: usize,
}

/// Atomic. Returns how many messages were moved, and how many belong to other queues and were rotated.
pub async fn move_oldest(link: &Link, request: MoveRequest<'_>) -> Result<(usize, usize)> {
    let MoveRequest { source, destinations, queues, max_scanned, max_moved } = request;
    let mut command = redis::cmd("EVAL");
    command.arg((MOVE, 1 + destinations.len(), source, destinations, max_scanned, max_moved, queues));
    reply::parse(
        link.send_write(command, CallLimits::for_dead_letters(0)).await?,
        &link.name,
        "a move",
        &destinations.join(", "),
    )
}

async fn run<T: FromRedisValue>(
    link: &Link,
    script: &str,
    key: &str,
    arguments: impl redis::ToRedisArgs,
    limits: CallLimits,
) -> Result<T> {
    let mut pipeline = redis::pipe();
    pipeline.cmd("EVAL").arg((script, 1, key)).arg(arguments);
    reply::parse(link.send_with_limits(&pipeline, limits).await?.pop().unwrap_or_default(), &link.name, "EVAL", key)
}
