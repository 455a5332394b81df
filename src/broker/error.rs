pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a source cannot be read or written. The message names the cause and the cure. It goes into
/// status, events and logs, so it never holds a secret or the body of a reply.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

/// The name of each kind is the reason of the `SourceReachable` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Unreachable,
    AccessDenied,
    /// The server answered with something that is not a usable reading.
    BadReply,
    QueueNotFound,
    SecretNotFound,
    InvalidSource,
}

impl ErrorKind {
    pub fn because(self, message: impl Into<String>) -> Error {
        Error { kind: self, message: message.into() }
    }
}

/// For a connection that failed. A TLS failure gets its own cure.
pub fn cannot_reach(server: &str, cause: &str) -> Error {
    // The clients wrap rustls's error in ways that keep only its text.
    let cure = if cause.contains("invalid peer certificate") {
        "set tls.caFrom to the CA that signed its certificate, and use a host name that the certificate holds"
    } else if cause.contains("received fatal alert") {
        "if it demands a client certificate, set tls.certFrom and tls.keyFrom to one that it trusts"
    } else {
        "check the address, and that it is up"
    };
    // What follows may hold the time, and each new message is a status write.
    let cause = cause.split(": verification time").next().unwrap_or(cause);
    ErrorKind::Unreachable.because(format!("cannot reach {server}: {cause}; {cure}"))
}

/// The innermost cause, such as "Connection refused": the outer ones are vague, or repeat the URL.
pub fn root_cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(cause) = error.source() {
        error = cause;
    }
    error.to_string()
}
