//! Opens AMQP connections to the first of an endpoint's nodes that answers.

use std::{
    io,
    net::{Shutdown, TcpStream},
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use lapin::{
    ConnectionProperties,
    protocol::{AMQPErrorKind, AMQPHardError},
    tcp::{AsyncTcpStream, OwnedIdentity, OwnedTLSConfig},
    uri::{AMQPAuthority, AMQPScheme, AMQPUri, AMQPUserInfo},
};
use parking_lot::Mutex;

use super::endpoint::{Endpoint, Node};
use crate::broker::{
    Error, ErrorKind, Result,
    error::{cannot_reach, root_cause},
    support::{CALL_DEADLINE, address, within},
};

pub struct Connector {
    pub name: String,
    uris: Vec<AMQPUri>,
    /// The node to try first: the one after the last that was tried, since that one's connection has ended.
    next_index: AtomicUsize,
    tls: OwnedTLSConfig,
}

pub struct Connection {
    pub client: lapin::Connection,
    /// A second descriptor of the client's socket, which stays open until both are closed.
    pub socket: Option<TcpStream>,
}

impl Connection {
    /// The close handshake waits for every channel, so it never ends while one is blocked.
    pub fn abort(&self) {
        // It fails only if the socket is closed already.
        let _ = self.socket.as_ref().map(|socket| socket.shutdown(Shutdown::Both));
    }
}

impl Connector {
    pub fn new(Endpoint { nodes, vhost, tls }: &Endpoint) -> Self {
        let uris: Vec<_> = nodes.iter().map(|node| build_uri(node, vhost)).collect();
        let hosts: Vec<_> = uris.iter().map(|uri| format!("{}:{}", uri.authority.host, uri.authority.port)).collect();
        let identity =
            tls.identity.clone().map(|(cert, key)| OwnedIdentity::PKCS8 { pem: cert.into(), key: key.into() });
        Self {
            name: format!("RabbitMQ at {}", hosts.join(", ")),
            uris,
            next_index: AtomicUsize::new(0),
            tls: OwnedTLSConfig { identity, cert_chain: tls.ca.clone() },
        }
    }

    pub async fn connect(&self) -> Result<Connection> {
        let mut remaining_count = self.uris.len();
        loop {
            let uri = &self.uris[self.next_index.fetch_add(1, Relaxed) % self.uris.len()];
            remaining_count -= 1;
            match within(CALL_DEADLINE, &self.name, self.connect_to(uri)).await {
                Err(error) if error.kind == ErrorKind::Unreachable && remaining_count > 0 => {}
                result => return result,
            }
        }
    }

    async fn connect_to(&self, uri: &AMQPUri) -> Result<Connection> {
        let AMQPAuthority { host, port, .. } = &uri.authority;
        let addresses = address::resolve(host, *port).await;
        let addresses = addresses.map_err(|error| cannot_reach(&self.name, &error.to_string()))?;
        let (tls, socket) = (self.tls.clone(), Arc::new(Mutex::new(None)));
        let opened_socket = socket.clone();
        let open_stream = async move |uri: AMQPUri, _| {
            let open = async {
                let stream = tokio::net::TcpStream::connect(addresses.as_slice()).await?;
                stream.set_nodelay(true)?;
                *opened_socket.lock() = Some(TcpStream::from(stream.as_fd().try_clone_to_owned()?));
                let stream = AsyncTcpStream::Plain(async_compat::Compat::new(stream));
                match uri.scheme {
                    AMQPScheme::AMQP => Ok(stream),
                    AMQPScheme::AMQPS => stream.into_tls(&uri.authority.host, tls.as_ref()).await,
                }
            };
            // The client runs this on a thread of its own, which the caller's timeout does not stop.
            let stream: io::Result<_> = tokio::time::timeout(CALL_DEADLINE, open).await.map_err(io::Error::from)?;
            Ok(stream?)
        };
        let handshake = Handshake(socket);
        let properties = ConnectionProperties::default().with_connection_name("workerpool-operator".into());
        let connect = async {
            lapin::Connection::connector(uri.clone(), lapin::runtime::default_runtime()?, open_stream, properties).await
        };
        let client = connect.await.map_err(|error| match error.kind() {
            lapin::ErrorKind::ProtocolError(_) if !is_parse_error(&error) => ErrorKind::AccessDenied.because(format!(
                "{} refused the login to virtual host {:?}; check the URL's user and password, and that the virtual host exists and the user may use it",
                self.name, uri.vhost
            )),
            _ => self.explain(&error),
        })?;
        let socket = handshake.0.lock().take();
        Ok(Connection { client, socket })
    }

    pub fn explain(&self, error: &lapin::Error) -> Error {
        // The parser's message may quote what the server sent.
        let cause = if is_parse_error(error) { "it does not speak AMQP 0-9-1".into() } else { root_cause(error) };
        cannot_reach(&self.name, &cause)
    }
}

/// Shuts the socket down if the handshake is abandoned, which also ends the client's thread.
struct Handshake(Arc<Mutex<Option<TcpStream>>>);

impl Drop for Handshake {
    fn drop(&mut self) {
        let _ = self.0.lock().take().map(|socket| socket.shutdown(Shutdown::Both));
    }
}

fn build_uri(Node { amqp, login, .. }: &Node, vhost: &str) -> AMQPUri {
    let scheme = if amqp.url.scheme() == "amqps" { AMQPScheme::AMQPS } else { AMQPScheme::AMQP };
    let (host, port) = (amqp.host().to_owned(), amqp.url.port().unwrap_or(scheme.default_port()));
    let userinfo = AMQPUserInfo { username: login.user.clone(), password: login.password.clone() };
    let authority = AMQPAuthority { userinfo, host, port };
    let mut uri = AMQPUri { scheme, authority, vhost: vhost.into(), ..AMQPUri::default() };
    uri.query.auth_mechanism =
        amqp.url.query_pairs().find(|(key, _)| key == "auth_mechanism").and_then(|(_, name)| name.parse().ok());
    uri
}

/// The client takes most foreign bytes for the start of a frame that is too large.
pub fn is_parse_error(error: &lapin::Error) -> bool {
    match error.kind() {
        lapin::ErrorKind::ProtocolError(error) => *error.kind() == AMQPErrorKind::Hard(AMQPHardError::FRAMEERROR),
        kind => matches!(kind, lapin::ErrorKind::ParsingError(_)),
    }
}
