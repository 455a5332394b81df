//! The server's version and replication role. A replica answers `LLEN` however stale its data is.

use std::{collections::HashMap, time::Duration};

use redis::{FromRedisValue, InfoDict, Value};
use tokio::time::Instant;

use super::{connection::Connection, reply};
use crate::broker::{Error, ErrorKind, Result};

/// Every Valkey release is newer.
const MIN_MAJOR_VERSION: u32 = 6;
/// Three times the default `repl-ping-replica-period`. Each ping advances a replica's offset.
const MAX_OFFSET_AGE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Master,
    /// `offset` is `None` unless the replication link is connected.
    Replica {
        offset: Option<i64>,
    },
}

/// What one connection's server reported about itself.
pub struct ServerInfo {
    /// The command that gives the role. `None` behind a proxy that implements neither.
    pub role_command: Option<RoleCommand>,
    /// Major and minor.
    version: Option<(u32, u32)>,
}

#[derive(Clone, Copy)]
pub enum RoleCommand {
    Role,
    /// No ACL can deny it, but it does not give the state of a replica's link.
    Hello,
}

impl ServerInfo {
    pub async fn fetch(connection: &Connection, server: &str) -> Result<Self> {
        // `None` if the server does not implement the command, or the ACL denies it.
        let send_optional = async |words: &[&str]| {
            let replies = connection.send(redis::pipe().cmd(words[0]).arg(&words[1..])).await?;
            match replies.map_err(|error| reply::failure(&error, server))?.pop().unwrap_or_default() {
                Value::ServerError(error) if matches!(error.code(), "ERR" | "NOPERM" | "NOPROTO") => Ok(None),
                value => reply::parse::<Value>(value, server, words[0], "").map(Some),
            }
        };
        let hello = send_optional(RoleCommand::Hello.as_words()).await?;
        let role_command = match send_optional(RoleCommand::Role.as_words()).await? {
            Some(_) => Some(RoleCommand::Role),
            None => hello.is_some().then_some(RoleCommand::Hello),
        };
        let version = match hello {
            Some(hello) => get_hello_field(hello, "version"),
            None => {
                let info = send_optional(&["INFO", "server"]).await?;
                info.and_then(|info| InfoDict::from_redis_value(info).ok()?.get("redis_version"))
            }
        };
        let version = version.and_then(|version| {
            let mut numbers = version.split('.').map(|number| number.parse().ok());
            numbers.next()?.zip(numbers.next()?)
        });
        Ok(Self { role_command, version })
    }

    pub fn check_version(&self, server: &str) -> Result<()> {
        match self.version {
            Some((major, minor)) if major < MIN_MAJOR_VERSION => Err(ErrorKind::InvalidSource.because(format!(
                "{server} runs version {major}.{minor}, which is unsupported, so dlq redrive does not write to it; upgrade it to Redis {MIN_MAJOR_VERSION}.0 or later, or to Valkey"
            ))),
            _ => Ok(()),
        }
    }
}

impl RoleCommand {
    pub fn as_words(self) -> &'static [&'static str] {
        match self {
            Self::Role => &["ROLE"],
            Self::Hello => &["HELLO", "2"],
        }
    }

    pub fn parse_role(self, value: Value, server: &str) -> Result<Role> {
        let value: Value = reply::parse(value, server, self.as_words()[0], "")?;
        let fields: Vec<String> = match self {
            Self::Role => {
                let fields = value.into_sequence().unwrap_or_default().into_iter();
                fields.map(|field| String::from_redis_value(field).unwrap_or_default()).collect()
            }
            Self::Hello => get_hello_field(value, "role").into_iter().collect(),
        };
        match fields.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["master", ..] => Ok(Role::Master),
            ["slave" | "replica", _, _, state, offset] => {
                Ok(Role::Replica { offset: offset.parse().ok().filter(|_| state == "connected") })
            }
            ["replica"] => Err(ErrorKind::AccessDenied.because(format!(
                "{server} is a replica, and refuses ROLE, so its counts may be stale; set the URL in source.redis to the master, or add +role to the user's ACL"
            ))),
            ["sentinel", ..] => Err(ErrorKind::InvalidSource
                .because(format!("{server} is a Sentinel; set source.redis.sentinel.masterName"))),
            _ => Err(reply::not_redis(server)),
        }
    }
}

fn get_hello_field(hello: Value, name: &str) -> Option<String> {
    String::from_redis_value(HashMap::<String, Value>::from_redis_value(hello).ok()?.remove(name)?).ok()
}

/// A replica reports `connected` for `repl-timeout` after its master stops sending. Only its offset shows that.
#[derive(Default)]
pub struct OffsetTracker {
    offset: Option<i64>,
    advanced_at: Option<Instant>,
}

impl OffsetTracker {
    /// Returns an error unless `offset` was seen to advance within `MAX_OFFSET_AGE` of `now`.
    pub fn record_offset(&mut self, offset: i64, now: Instant, server: &str) -> Result<(), Error> {
        if self.offset.replace(offset).is_some_and(|previous| previous != offset) {
            self.advanced_at = Some(now);
        }
        match self.advanced_at {
            Some(advanced_at) if now - advanced_at <= MAX_OFFSET_AGE => Ok(()),
            _ => Err(ErrorKind::Unreachable.because(format!(
                "{server} is a replica whose replication offset was not seen to advance in the last {} s, so its counts may be stale; set the URL in source.redis to the master",
                MAX_OFFSET_AGE.as_secs()
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_is_current_only_while_its_offset_advances() {
        let (mut tracker, start) = (OffsetTracker::default(), Instant::now());
        for (second, offset, expected) in
            [(0, 14, false), (5, 14, false), (10, 28, true), (40, 28, true), (41, 28, false), (42, 42, true)]
        {
            let result = tracker.record_offset(offset, start + Duration::from_secs(second), "Redis");
            assert_eq!(result.is_ok(), expected, "at {second} s");
        }
    }
}
