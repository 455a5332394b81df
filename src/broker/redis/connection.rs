//! One multiplexed connection, with a deadline on each call and a limit on the size of a reply.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use redis::{AsyncConnectionConfig, Pipeline, RedisConnectionInfo, RedisError, Value, aio::MultiplexedConnection};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    task::JoinSet,
};
use tokio_rustls::TlsConnector;

use super::{endpoint::Node, reply};
use crate::broker::{
    ErrorKind, Result,
    support::{
        CALL_DEADLINE, TlsMaterial,
        address::{self, Login},
        within,
    },
};

const LARGEST_REPLY: usize = 16 << 20;

/// The limits on one call.
#[derive(Clone, Copy)]
pub struct CallLimits {
    pub timeout: Duration,
    pub max_reply_bytes: usize,
}

impl Default for CallLimits {
    fn default() -> Self {
        Self { timeout: CALL_DEADLINE, max_reply_bytes: LARGEST_REPLY }
    }
}

impl CallLimits {
    /// For a script on dead letters of any size, whose reply holds up to `body_bytes` of one of them.
    pub fn for_dead_letters(body_bytes: usize) -> Self {
        Self { timeout: Duration::from_secs(60), max_reply_bytes: LARGEST_REPLY.saturating_add(body_bytes) }
    }
}

pub struct Connection {
    name: String,
    commands: MultiplexedConnection,
    /// Bytes received since the last whole reply.
    pending: Arc<AtomicUsize>,
    max_reply_bytes: Arc<AtomicUsize>,
    /// Dropping it closes the socket.
    _driver: JoinSet<()>,
}

pub struct Dial<'a> {
    pub name: &'a str,
    pub node: &'a Node,
    pub tls: Option<&'a TlsConnector>,
    pub login: Option<&'a Login>,
    pub database: u16,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

impl Connection {
    /// The connection closes when `until` ends.
    pub async fn open(dial: Dial<'_>, until: impl Future<Output = ()> + Send + 'static) -> Result<Self> {
        let (pending, max_reply_bytes) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(LARGEST_REPLY)));
        let mut info = RedisConnectionInfo::default().set_db(dial.database.into()).set_skip_set_lib_name();
        if let Some(Login { user, password }) = dial.login {
            info = if user.is_empty() { info } else { info.set_username(user) }.set_password(password);
        }
        // The client library would open the socket too, but then takes a reply of any size.
        let connect = async {
            let (reader, writer) = tokio::io::split(socket(dial.node, dial.tls).await?);
            let reader = Limited { reader, pending: pending.clone(), max_reply_bytes: max_reply_bytes.clone() };
            let stream = tokio::io::join(reader, writer);
            let config = AsyncConnectionConfig::new().set_response_timeout(None);
            MultiplexedConnection::new_with_config(&info, stream, config).await
        };
        let (commands, drive) = connect.await.map_err(|error| reply::failure(&error, dial.name))?;
        let mut driver = JoinSet::new();
        driver.spawn(async move {
            tokio::select! { () = drive => {}, () = until => {} }
        });
        Ok(Self { name: dial.name.into(), commands, pending, max_reply_bytes, _driver: driver })
    }

    /// A reply for each command, of which any may be a refusal.
    pub async fn send(&self, pipeline: &Pipeline) -> Result<Result<Vec<Value>, RedisError>> {
        self.send_with_limits(pipeline, CallLimits::default()).await
    }

    pub async fn send_with_limits(
        &self,
        pipeline: &Pipeline,
        limits: CallLimits,
    ) -> Result<Result<Vec<Value>, RedisError>> {
        // Calls share the socket, so the largest limit applies to all.
        self.max_reply_bytes.fetch_max(limits.max_reply_bytes, Relaxed);
        let mut commands = self.commands.clone();
        let call = async { Ok(commands.send_packed_commands(pipeline, 0, pipeline.len()).await) };
        let replies = within(limits.timeout, &self.name, call).await;
        let max_reply_bytes = self.max_reply_bytes.load(Relaxed);
        if self.pending.swap(0, Relaxed) > max_reply_bytes {
            return Err(ErrorKind::BadReply.because(format!(
                "{} sent more than {} MiB",
                self.name,
                max_reply_bytes >> 20
            )));
        }
        replies
    }
}

async fn socket(node: &Node, tls: Option<&TlsConnector>) -> io::Result<Box<dyn Stream>> {
    let socket = TcpStream::connect(address::resolve(&node.host, node.port).await?.as_slice()).await?;
    socket.set_nodelay(true)?;
    let Some(tls) = tls else { return Ok(Box::new(socket)) };
    let name = ServerName::try_from(node.host.clone()).map_err(io::Error::other)?;
    Ok(Box::new(tls.connect(name, socket).await?))
}

pub fn connector(tls: &TlsMaterial) -> Result<TlsConnector> {
    let configure = || -> Result<ClientConfig, Box<dyn std::error::Error>> {
        let certificates = |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &tls.ca {
            Some(ca) => certificates(ca)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        if roots.is_empty() {
            return Err("no CA certificate".into());
        }
        let config = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
        let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        Ok(match &tls.identity {
            Some((cert, key)) => {
                config.with_client_auth_cert(certificates(cert)?, PrivateKeyDer::from_pem_slice(key.as_bytes())?)?
            }
            None => config.with_no_client_auth(),
        })
    };
    // A parser's message may quote the key.
    configure().map(|config| Arc::new(config).into()).map_err(|_| {
        ErrorKind::InvalidSource.because(
            "source.redis.tls cannot be used; its Secrets must hold PEM: a CA certificate, and any client certificate with its own key",
        )
    })
}

struct Limited<R> {
    reader: R,
    pending: Arc<AtomicUsize>,
    max_reply_bytes: Arc<AtomicUsize>,
}

impl<R: AsyncRead + Unpin> AsyncRead for Limited<R> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.pending.load(Relaxed) > self.max_reply_bytes.load(Relaxed) {
            return Poll::Ready(Err(io::Error::other("the reply is too large")));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.reader).poll_read(cx, buffer))?;
        self.pending.fetch_add(buffer.filled().len() - before, Relaxed);
        Poll::Ready(Ok(()))
    }
}
