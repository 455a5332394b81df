//! The oldest supported Kafka version. Pure.

use std::fmt;

/// From 2.1 on, the offsets of a group with members do not expire (KIP-211), which scaling to zero relies on.
pub const MIN_VERSION: Version = Version(2, 1);

/// Major and minor.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Version(u32, u32);

impl Version {
    /// From a value of `inter.broker.protocol.version`, such as `2.0-IV1` or `0.11.0-IV2`.
    pub fn from_protocol_version(value: &str) -> Option<Self> {
        let mut numbers = value.split(['.', '-']).map(|number| number.parse().ok());
        Some(Self(numbers.next()??, numbers.next()??))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn protocol_versions_are_compared_numerically() {
        for (value, expected) in [
            ("0.11.0-IV2", Some(false)),
            ("2.0-IV1", Some(false)),
            ("2.1", Some(true)),
            ("10.0", Some(true)),
            ("", None),
        ] {
            assert_eq!(
                Version::from_protocol_version(value).map(|version| version >= MIN_VERSION),
                expected,
                "{value}"
            );
        }
    }
}
