//! The server's release, and the behaviour that depends on it.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32, pub u32);

impl Version {
    pub const MIN_SUPPORTED: Self = Self(3, 13, 0);

    /// Ignores a suffix, as in `4.1.0-beta.4` or `4.0.5+build.2`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split(['.', '-', '+']).map(|number| number.parse().ok());
        Some(Self(numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0)))
    }

    /// The message for a server that gets no writes.
    pub fn explain_unsupported(self) -> Option<String> {
        (self < Self::MIN_SUPPORTED).then(|| {
            format!(
                "RabbitMQ {self} is older than {}, so nothing is written to it; upgrade the server",
                Self::MIN_SUPPORTED
            )
        })
    }

    /// From 4.0, a quorum queue has a delivery limit of 20 by default, and -1 disables it.
    /// Before that it has none by default, and -1 is a limit like any other.
    pub fn has_default_delivery_limit(self) -> bool {
        self >= Self(4, 0, 0)
    }

    /// Older servers show a queue's policy only among its statistics, some seconds late.
    pub fn shows_current_policy(self) -> bool {
        self >= Self(4, 2, 5)
    }

    /// From 4.3, only quorum queues have a consumer timeout, and a consumer keeps the one that it started with.
    /// `basic.nack` stops counting towards the delivery limit in the same release.
    pub fn has_timeouts_in_queues(self) -> bool {
        self >= Self(4, 3, 0)
    }
}

impl Default for Version {
    fn default() -> Self {
        Self(4, 2, 5)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

#[cfg(test)]
mod tests {
    use super::Version;

    #[test]
    fn a_version_may_have_a_suffix() {
        for (text, expected) in [
            ("3.13.7", Some(Version(3, 13, 7))),
            ("4.1.0-beta.4", Some(Version(4, 1, 0))),
            ("4.0+build.2", Some(Version(4, 0, 0))),
            ("main", None),
        ] {
            assert_eq!(Version::parse(text), expected, "{text}");
        }
    }
}
