//! The one connection that all pools with the same server, database and login share.

use std::{borrow::Cow, sync::Arc};

use futures::FutureExt;
use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue, Pipeline, Value};
use tokio::time::Instant;
use tokio_rustls::TlsConnector;

use super::{
    connection::{CallLimits, Connection, Dial, connector},
    endpoint::{Endpoint, Node, Route},
    reply,
    role::{OffsetTracker, Role, ServerInfo},
    sentinel,
};
use crate::broker::{
    Error, ErrorKind, Result,
    support::{Reconnecting, address::Login},
};

pub struct Link {
    pub name: String,
    endpoint: Endpoint,
    tls: Option<TlsConnector>,
    session: Reconnecting<Session>,
}

struct Session {
    connection: Connection,
    server_info: ServerInfo,
    offset_tracker: Mutex<OffsetTracker>,
}

/// The state of the server when it answered a pipeline.
#[derive(Clone)]
pub struct ServerState {
    role: Role,
    /// Set if the replies may be out of date.
    pub staleness_error: Option<Error>,
    /// Set if the server is older than the supported versions.
    pub version_error: Option<Error>,
}

impl Link {
    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        Ok(Self {
            name: endpoint.name(),
            tls: endpoint.tls.as_ref().map(connector).transpose()?,
            endpoint: endpoint.clone(),
            session: Reconnecting::default(),
        })
    }

    /// Runs one command that is safe to repeat. `key` is what it is about, for the error.
    pub async fn query<T: FromRedisValue>(&self, command: &str, key: &str, fill: impl FnOnce(&mut Cmd)) -> Result<T> {
        let mut call = redis::cmd(command);
        fill(&mut call);
        let mut replies = self.send(redis::pipe().add_command(call)).await?;
        reply::parse(replies.pop().unwrap_or_default(), &self.name, command, key)
    }

    /// A reply for each command. They must be safe to repeat.
    pub async fn send(&self, pipeline: &Pipeline) -> Result<Vec<Value>> {
        self.send_with_limits(pipeline, CallLimits::default()).await
    }

    pub async fn send_with_limits(&self, pipeline: &Pipeline, limits: CallLimits) -> Result<Vec<Value>> {
        Ok(self.send_pipeline(true, limits, |_| Cow::Borrowed(pipeline)).await?.0)
    }

    /// Sends `command` at most once, and only to a master of a supported version.
    pub async fn send_write(&self, command: Cmd, limits: CallLimits) -> Result<Value> {
        self.require_writable().await?;
        let mut pipeline = redis::pipe();
        pipeline.add_command(command);
        Ok(self.send_pipeline(false, limits, |_| Cow::Borrowed(&pipeline)).await?.0.pop().unwrap_or_default())
    }

    pub async fn require_writable(&self) -> Result<()> {
        // `PING` would need another ACL rule, so the pipeline holds only the role command.
        let (_, state) = self.send_with_state(&redis::pipe()).await?;
        if state.role != Role::Master {
            return Err(ErrorKind::InvalidSource
                .because(format!("{} is a replica; pass the master's address in --address", self.name)));
        }
        state.version_error.map_or(Ok(()), Err)
    }

    /// Like `send`, and reads the role in the same pipeline, because a demoted master keeps its connections open.
    pub async fn send_with_state(&self, pipeline: &Pipeline) -> Result<(Vec<Value>, ServerState)> {
        let append_role_command = |session: &Session| {
            let mut pipeline = pipeline.clone();
            if let Some(command) = session.server_info.role_command {
                let words = command.as_words();
                pipeline.cmd(words[0]).arg(&words[1..]);
            }
            Cow::Owned(pipeline)
        };
        let (mut replies, session) = self.send_pipeline(true, CallLimits::default(), append_role_command).await?;
        let role = match session.server_info.role_command {
            Some(command) => command.parse_role(replies.pop().unwrap_or_default(), &self.name),
            None => Ok(Role::Master),
        };
        let state = role.and_then(|role| self.build_state(role, &session));
        if state.is_err() {
            // The Sentinels, a Service or DNS may route the next connection to the new master.
            self.session.discard(&session).await;
        }
        Ok((replies, state?))
    }

    fn build_state(&self, role: Role, session: &Session) -> Result<ServerState> {
        let name = &self.name;
        let staleness_error = match (role, &self.endpoint.route) {
            (Role::Master, _) => None,
            (Role::Replica { .. }, Route::Sentinel(_)) => {
                return Err(ErrorKind::Unreachable.because(format!("{name} is a replica; a failover may be under way")));
            }
            (Role::Replica { offset: None }, _) => {
                return Err(ErrorKind::Unreachable.because(format!(
                    "{name} is a replica whose link to its master is down, so its counts are stale; restore replication, or set the URL in source.redis to the master"
                )));
            }
            (Role::Replica { offset: Some(offset) }, _) => {
                session.offset_tracker.lock().record_offset(offset, Instant::now(), name).err()
            }
        };
        Ok(ServerState { role, staleness_error, version_error: session.server_info.check_version(name).err() })
    }

    /// After a restart, a failover or an idle timeout the connection turns out to be closed. With `may_repeat`,
    /// the pipeline is then sent again on a new one.
    async fn send_pipeline<'a>(
        &self,
        mut may_repeat: bool,
        limits: CallLimits,
        build_pipeline: impl Fn(&Session) -> Cow<'a, Pipeline>,
    ) -> Result<(Vec<Value>, Arc<Session>)> {
        loop {
            let session = self.session.get(&self.name, || self.connect()).await?;
            let pipeline = build_pipeline(&session);
            if pipeline.is_empty() {
                return Ok((Vec::new(), session));
            }
            let error = match session.connection.send_with_limits(&pipeline, limits).await {
                Ok(Ok(replies)) if replies.len() == pipeline.len() => return Ok((replies, session)),
                Ok(Err(error)) if error.is_io_error() && std::mem::take(&mut may_repeat) => None,
                Ok(Err(error)) => Some(reply::failure(&error, &self.name)),
                Ok(Ok(_)) => Some(reply::not_redis(&self.name)),
                Err(error) => Some(error),
            };
            self.session.discard(&session).await;
            error.map_or(Ok(()), Err)?;
        }
    }

    async fn connect(&self) -> Result<Session> {
        let node = match &self.endpoint.route {
            Route::Direct(node) => node.clone(),
            Route::Sentinel(sentinels) => sentinel::master(sentinels, self.tls.as_ref()).await?,
        };
        let login = self.endpoint.login.as_ref();
        let connection = match (self.open_connection(&node, login).await, login) {
            // redis-cli and Ruby's client read redis://secret@host as a password; redis-py reads it as a user.
            (Err(error), Some(Login { user, password }))
                if error.kind == ErrorKind::AccessDenied && password.is_empty() =>
            {
                self.open_connection(&node, Some(&Login { user: String::new(), password: user.clone() })).await?
            }
            (result, _) => result?,
        };
        let server_info = ServerInfo::fetch(&connection, &self.name).await?;
        Ok(Session { connection, server_info, offset_tracker: Mutex::default() })
    }

    async fn open_connection(&self, node: &Node, login: Option<&Login>) -> Result<Connection> {
        let until = match &self.endpoint.route {
            Route::Direct(_) => std::future::pending().boxed(),
            Route::Sentinel(sentinels) => sentinel::replaced(node.clone(), sentinels.clone(), self.tls.clone()).boxed(),
        };
        let dial = Dial { name: &self.name, node, tls: self.tls.as_ref(), login, database: self.endpoint.database };
        Connection::open(dial, until).await
    }
}
