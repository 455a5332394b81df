//! Addresses that tenants write, made to mean what they mean to the workers.

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

use percent_encoding::percent_decode_str;
use url::Url;

use crate::broker::{ErrorKind, Result};

/// A URL with its credentials taken out, so that it is safe to show. It has no `Debug` on purpose.
#[derive(Clone, PartialEq)]
pub struct Address {
    pub url: Url,
    pub login: Option<Login>,
}

#[derive(Clone, PartialEq)]
pub struct Login {
    pub user: String,
    pub password: String,
}

impl Address {
    /// `field` names the URL in errors, which never quote it.
    pub fn parse(text: &str, schemes: &[&str], field: &str, namespace: &str) -> Result<Self> {
        let invalid = |why: &str| {
            ErrorKind::InvalidSource
                .because(format!("{field} {why}; write it as {}://user:password@host:port/", schemes[0]))
        };
        let (scheme, rest) = text.trim().split_once("://").ok_or_else(|| invalid("is not a URL"))?;
        // People paste passwords with a raw @, # or /, so everything before the last @ is the login.
        let (login, place) = rest.rsplit_once('@').map_or((None, rest), |(login, place)| (Some(login), place));
        let mut url =
            Url::parse(&format!("{scheme}://{place}")).map_err(|error| invalid(&format!("is not a URL ({error})")))?;
        if !schemes.contains(&url.scheme()) {
            return Err(invalid(&format!("must start with {}", schemes.join(" or "))));
        }
        let host = host(url.host_str().ok_or_else(|| invalid("has no host"))?, field, namespace)?;
        url.set_host(Some(&host)).map_err(|_| invalid("has an invalid host"))?;
        let login = login.map(|login| {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            Login { user: decode(user), password: decode(password) }
        });
        Ok(Self { url, login })
    }

    /// The host without an IPv6 address's brackets.
    pub fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }
}

/// Splits a failover list, which kombu writes as `amqp://a;amqp://b` and other clients with commas.
/// A separator counts only before a scheme, because a password may hold one too.
pub fn split_urls(text: &str) -> Vec<&str> {
    let starts_url = |rest: &str| {
        let scheme = rest.trim_start().split_once("://").map_or("", |(scheme, _)| scheme);
        !scheme.is_empty() && scheme.chars().all(|c| c.is_ascii_alphabetic())
    };
    let text = text.trim().trim_end_matches(';');
    let separators =
        text.match_indices([';', ',']).map(|(index, _)| index).filter(|index| starts_url(&text[index + 1..]));
    let mut start = 0;
    separators.chain([text.len()]).map(|end| &text[std::mem::replace(&mut start, end + 1)..end]).collect()
}

pub fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// A name without a dot is a Service in the pool's namespace, not in the operator's.
pub fn host(name: &str, field: &str, namespace: &str) -> Result<String> {
    // `Host` also reads an address written as one number, or in hex.
    let ip = match url::Host::parse(name) {
        Ok(url::Host::Ipv4(ip)) => IpAddr::from(ip),
        Ok(url::Host::Ipv6(ip)) => IpAddr::from(ip),
        _ if name.contains('.') || name.eq_ignore_ascii_case("localhost") => return Ok(name.into()),
        _ => return Ok(format!("{name}.{namespace}.svc")),
    };
    if is_link_local(ip) {
        return Err(ErrorKind::InvalidSource
            .because(format!("{field} is a link-local address, which is refused; use the broker's own")));
    }
    Ok(name.into())
}

/// Looks a host up, and refuses a name that leads to a link-local address. It makes no connection.
pub async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    permitted(tokio::net::lookup_host((host, port)).await?.collect())
}

fn permitted(addresses: Vec<SocketAddr>) -> io::Result<Vec<SocketAddr>> {
    if addresses.iter().any(|address| is_link_local(address.ip())) {
        return Err(io::Error::other("its name leads to a link-local address, which is refused"));
    }
    Ok(addresses)
}

/// Cloud metadata services live there.
fn is_link_local(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Address> {
        Address::parse(text, &["amqp", "amqps"], "url", "shop")
    }

    #[test]
    fn a_short_name_is_a_service_in_the_pools_namespace() {
        for (text, host) in [
            ("amqp://rabbit:5672", "rabbit.shop.svc"),
            ("amqp://rabbit.infra", "rabbit.infra"),
            ("amqp://localhost", "localhost"),
            ("amqp://[::1]:5672", "::1"),
        ] {
            assert_eq!(parse(text).unwrap().host(), host);
        }
    }

    #[test]
    fn a_password_may_be_raw_or_encoded() {
        for text in [r"amqp://app:p@s#s\/d@rabbit/prod", "amqp://app:p%40s%23s%5C%2Fd@rabbit/prod\n"] {
            let address = parse(text).unwrap();
            assert_eq!(address.url.as_str(), "amqp://rabbit.shop.svc/prod");
            assert_eq!(address.login.unwrap().password, r"p@s#s\/d");
        }
    }

    // Only the check runs here: nothing is looked up, and no connection is made.
    #[test]
    fn one_link_local_answer_refuses_a_name() {
        let check = |answers: &[&str]| permitted(answers.iter().map(|answer| answer.parse().unwrap()).collect());
        assert_eq!(check(&["10.0.0.7:80", "[fd00::7]:80", "127.0.0.1:80"]).unwrap().len(), 3);
        for answer in ["169.254.0.7:80", "[fe80::7]:80", "[::ffff:169.254.0.7]:80"] {
            assert!(check(&["10.0.0.7:80", answer]).unwrap_err().to_string().contains("link-local"), "{answer}");
        }
    }

    // Only the parser runs here: no connection is made.
    #[test]
    fn a_refusal_never_quotes_the_url() {
        for text in [
            "hunter2",
            "http://app:hunter2@rabbit",
            "amqp://app:hunter2",
            "amqp://app:hunter2@",
            "amqp://app:hunter2@169.254.0.7",
            "amqp://app:hunter2@[fe80::7]",
            "amqp://app:hunter2@[::ffff:169.254.0.7]",
        ] {
            let error = parse(text).err().unwrap_or_else(|| panic!("{text} was accepted"));
            assert!(!error.message.contains("hunter2"), "{error}");
        }
    }
}
