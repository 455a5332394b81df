//! Where a cluster is and how to log in, and what its errors mean to the person who wrote that down.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use rdkafka::{
    ClientConfig, ClientContext,
    config::{FromClientConfigAndContext, RDKafkaLogLevel},
    consumer::ConsumerContext,
    error::{KafkaError, RDKafkaErrorCode as Code},
};

use super::version::MIN_VERSION;
use crate::{
    api::{KafkaSource, SaslMechanism},
    broker::{
        Error, ErrorKind, Result, Secrets,
        support::{
            TlsMaterial,
            address::{self, Login},
        },
    },
};

const DEFAULT_PORT: u16 = 9092;
const LARGEST_REPLY: usize = 16 << 20;
/// For peek and redrive. A broker accepts requests of up to 100 MiB by default.
pub const MAX_TRANSFER_BYTES: usize = 256 << 20;
pub const TRANSFER_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, PartialEq)]
pub struct Endpoint {
    /// Sorted, and joined by commas.
    pub servers: String,
    sasl: Option<(SaslMechanism, Login)>,
    tls: Option<TlsMaterial>,
    max_response_bytes: usize,
    socket_timeout: Duration,
}

impl Endpoint {
    pub async fn read(source: &KafkaSource, secrets: &Secrets) -> Result<Self> {
        let servers = servers(&source.bootstrap_servers, secrets.namespace())?;
        // A connection that went silent is replaced within seconds.
        let socket_timeout = Duration::from_secs(10);
        let mut endpoint = Self { servers, sasl: None, tls: None, max_response_bytes: LARGEST_REPLY, socket_timeout };
        if let Some(sasl) = &source.sasl {
            let user = secrets.inline_or(sasl.username.as_deref(), sasl.username_from.as_ref()).await?;
            endpoint.sasl = Some((sasl.mechanism, Login { user, password: secrets.value(&sasl.password_from).await? }));
        }
        if source.tls.is_some() {
            endpoint.tls = Some(TlsMaterial::read(source.tls.as_ref(), secrets).await?);
        }
        Ok(endpoint)
    }

    /// For clients that transfer whole records, which may be large, over a link that may be slow.
    pub fn with_transfer_limits(&self) -> Self {
        Self { max_response_bytes: MAX_TRANSFER_BYTES, socket_timeout: TRANSFER_TIMEOUT, ..self.clone() }
    }

    /// A client with `settings` on top of the login. It connects in the background.
    pub fn client<T: FromClientConfigAndContext<Trouble>>(&self, settings: &[(&str, &str)]) -> Result<T> {
        let mut config = self.config();
        for (name, value) in settings {
            config.set(*name, *value);
        }
        // librdkafka's own message may quote a key or a password.
        config.create_with_context(Trouble::default()).map_err(|_| {
            ErrorKind::InvalidSource.because(
                "source.kafka cannot be used; the Secrets of tls must hold PEM, with an unencrypted key that fits \
                 the certificate, and those of sasl must not be empty",
            )
        })
    }

    fn config(&self) -> ClientConfig {
        let protocol = match (self.sasl.is_some(), self.tls.is_some()) {
            (false, false) => "plaintext",
            (false, true) => "ssl",
            (true, false) => "sasl_plaintext",
            (true, true) => "sasl_ssl",
        };
        let mut config = ClientConfig::new();
        config
            // Log lines wait in a queue that only consumers empty.
            .set_log_level(RDKafkaLogLevel::Emerg)
            .set("bootstrap.servers", &self.servers)
            .set("security.protocol", protocol)
            .set("client.id", "workerpool-operator")
            .set("allow.auto.create.topics", "false")
            .set("enable.metrics.push", "false")
            .set("receive.message.max.bytes", self.max_response_bytes.to_string())
            .set("socket.timeout.ms", self.socket_timeout.as_millis().to_string())
            // The end of an outage is noticed within seconds.
            .set("socket.connection.setup.timeout.ms", "10000")
            .set("reconnect.backoff.max.ms", "2000");
        if let Some((mechanism, login)) = &self.sasl {
            let mechanism = match mechanism {
                SaslMechanism::Plain => "PLAIN",
                SaslMechanism::ScramSha256 => "SCRAM-SHA-256",
                SaslMechanism::ScramSha512 => "SCRAM-SHA-512",
            };
            config.set("sasl.mechanism", mechanism);
            config.set("sasl.username", &login.user).set("sasl.password", &login.password);
        }
        if let Some(tls) = &self.tls {
            match &tls.ca {
                Some(ca) => config.set("ssl.ca.pem", ca),
                // The vendored OpenSSL does not know where this system keeps its roots.
                None => config.set("ssl.ca.location", "probe"),
            };
            if let Some((cert, key)) = &tls.identity {
                config.set("ssl.certificate.pem", cert).set("ssl.key.pem", key);
            }
        }
        config
    }
}

/// An entry may be a whole `bootstrap.servers` line, pasted from a client's settings.
fn servers(entries: &[String], namespace: &str) -> Result<String> {
    const FIELD: &str = "source.kafka.bootstrapServers";
    let invalid = || {
        ErrorKind::InvalidSource.because(format!("{FIELD} must hold host:port; tls and sasl have fields of their own"))
    };
    let mut servers = Vec::new();
    for entry in entries.iter().flat_map(|entry| entry.split(',')).map(str::trim).filter(|entry| !entry.is_empty()) {
        let (host, port) = match entry.rsplit_once(':').filter(|_| !entry.ends_with(']')) {
            Some((host, port)) => (host, port.parse().map_err(|_| invalid())?),
            None => (entry, DEFAULT_PORT),
        };
        let host = url::Host::parse(host).map_err(|_| invalid())?.to_string();
        servers.push(format!("{}:{port}", address::host(&host, FIELD, namespace)?));
    }
    servers.sort();
    servers.dedup();
    if servers.is_empty() { Err(invalid()) } else { Ok(servers.join(",")) }
}

/// Why connections fail. A call only times out; the cause comes separately, to the client's context.
#[derive(Clone, Default)]
pub struct Trouble(Arc<Mutex<Option<Cause>>>);

/// From the vaguest to the most telling.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Cause {
    Connection,
    Name,
    Tls,
    Login,
}

impl ClientContext for Trouble {
    fn error(&self, error: KafkaError, _reason: &str) {
        let cause = match error.rdkafka_error_code() {
            Some(Code::Authentication) => Cause::Login,
            Some(Code::SSL) => Cause::Tls,
            Some(Code::Resolve) => Cause::Name,
            _ => Cause::Connection,
        };
        let mut known = self.0.lock();
        if Some(cause) > *known {
            *known = Some(cause);
        }
    }
}

impl ConsumerContext for Trouble {}

impl Trouble {
    pub fn clear(&self) {
        *self.0.lock() = None;
    }

    /// The words are ours: librdkafka's quote the server, and hold timings that would churn the status.
    pub fn explain(&self, servers: &str, code: Code, action: &str) -> Error {
        let server = format!("Kafka at {servers}");
        if !is_silence(code) {
            return refusal(code, action);
        }
        match *self.0.lock() {
            Some(Cause::Login) => ErrorKind::AccessDenied.because(format!(
                "{server} refused the login; check the mechanism, user and password in source.kafka.sasl"
            )),
            Some(Cause::Tls) => ErrorKind::AccessDenied.because(format!(
                "TLS with {server} failed; its certificate must name that host and be signed by tls.caFrom, and it \
                 may demand tls.certFrom"
            )),
            Some(Cause::Name) => ErrorKind::Unreachable.because(format!(
                "cannot resolve {server}, or a name that it advertises; those must be valid outside its namespace"
            )),
            // A server that misses a login, or under TLS 1.3 a client certificate, just hangs up.
            _ => ErrorKind::Unreachable.because(format!(
                "{server} does not answer; check the address, that it is up, and whether it demands source.kafka.tls, \
                 tls.certFrom or sasl"
            )),
        }
    }
}

/// No broker answered, as opposed to one that said no.
pub fn is_silence(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        OperationTimedOut | TimedOutQueue | BrokerTransportFailure | AllBrokersDown | Resolve | SSL | Authentication
    )
}

/// `action` completes "may not", and names the ACL that it takes.
pub fn refusal(code: Code, action: &str) -> Error {
    match code {
        Code::TopicAuthorizationFailed | Code::GroupAuthorizationFailed | Code::ClusterAuthorizationFailed => {
            ErrorKind::AccessDenied.because(format!("the pool's Kafka user may not {action}; add that ACL"))
        }
        Code::UnsupportedFeature | Code::UnsupportedVersion => ErrorKind::BadReply.because(format!(
            "the server does not implement the API to {action}; use Apache Kafka {MIN_VERSION} or later, or a server \
             with that API"
        )),
        // A restart or an election causes these, and they say nothing about a setting.
        Code::NotCoordinator
        | Code::CoordinatorNotAvailable
        | Code::CoordinatorLoadInProgress
        | Code::NotController
        | Code::LeaderNotAvailable
        | Code::NotLeaderForPartition
        | Code::BrokerNotAvailable
        | Code::RequestTimedOut
        | Code::MessageTimedOut
        | Code::NetworkException => {
            ErrorKind::Unreachable.because(format!("Kafka could not {action}: {code}; check that its brokers are up"))
        }
        _ if is_silence(code) => ErrorKind::Unreachable.because(format!("Kafka did not answer a call to {action}")),
        _ => ErrorKind::BadReply.because(format!("Kafka could not {action}: {code}")),
    }
}

pub fn code_of(error: KafkaError) -> Code {
    match error {
        KafkaError::AdminOp(code) => code,
        other => other.rdkafka_error_code().unwrap_or(Code::Fail),
    }
}

#[cfg(test)]
mod tests {
    fn servers(entries: &[&str]) -> crate::broker::Result<String> {
        super::servers(&entries.iter().map(ToString::to_string).collect::<Vec<_>>(), "shop")
    }

    #[test]
    fn every_spelling_of_the_servers_is_read() {
        for (entries, expected) in [
            (&["kafka"][..], "kafka.shop.svc:9092"),
            (&["B.infra:9093", "a.infra:9093"], "a.infra:9093,b.infra:9093"),
            (&["b.infra:9093, a.infra:9093,"], "a.infra:9093,b.infra:9093"),
            (&["[::1]", "[::1]:9092"], "[::1]:9092"),
        ] {
            assert_eq!(servers(entries).unwrap(), expected);
        }
    }

    // Only the parser runs here: no connection is made.
    #[test]
    fn anything_else_is_refused_without_being_quoted() {
        for entry in [",", "kafka:port", "SSL://kafka:9093", "app:hunter2@kafka:9092", "169.254.0.7:9092"] {
            let error = servers(&[entry]).unwrap_err();
            assert!(error.message.contains("bootstrapServers") && !error.message.contains("hunter2"), "{error}");
        }
    }
}
