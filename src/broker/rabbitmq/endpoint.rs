//! Where a pool's RabbitMQ is and how to log in, from its source and Secrets.

use crate::{
    api::RabbitMqSource,
    broker::{
        ErrorKind, Result, Secrets,
        support::{
            TlsMaterial,
            address::{Address, Login, decode, split_urls},
        },
    },
};

const FIELD: &str = "the URL in source.rabbitmq";
/// The last two are kombu's names for its transports.
const SCHEMES: &[&str] = &["amqp", "amqps", "pyamqp", "librabbitmq"];

#[derive(Clone, PartialEq)]
pub struct Endpoint {
    /// One, or several of one cluster to fail over between.
    pub nodes: Vec<Node>,
    pub vhost: String,
    pub tls: TlsMaterial,
}

#[derive(Clone, PartialEq)]
pub struct Node {
    pub amqp: Address,
    pub management: Address,
    pub login: Login,
}

impl Endpoint {
    pub async fn read(source: &RabbitMqSource, secrets: &Secrets) -> Result<Self> {
        let urls = secrets.inline_or(source.url.as_deref(), source.url_from.as_ref()).await?;
        let parse = |url| Node::parse(url, source, secrets.namespace());
        let nodes = split_urls(&urls).into_iter().map(parse).collect::<Result<Vec<_>>>()?;
        let mut vhosts: Vec<_> = nodes.iter().map(|node| parse_vhost(node.amqp.url.path())).collect();
        vhosts.dedup();
        let Ok([vhost]) = <[String; 1]>::try_from(vhosts) else {
            return Err(ErrorKind::InvalidSource
                .because(format!("{FIELD} lists servers with different virtual hosts; give each the same path")));
        };
        let is_tls_used = nodes.iter().any(|node| source.uses_tls(node.amqp.url.as_str()));
        TlsMaterial::require_use(source.tls.as_ref(), is_tls_used, FIELD)?;
        Ok(Self { nodes, vhost, tls: TlsMaterial::read(source.tls.as_ref(), secrets).await? })
    }
}

impl Node {
    fn parse(url: &str, source: &RabbitMqSource, namespace: &str) -> Result<Self> {
        let amqp = Address::parse(url, SCHEMES, FIELD, namespace)?;
        let management = source.management_url.clone().unwrap_or_else(|| {
            let (scheme, port) = if amqp.url.scheme() == "amqps" { ("https", 15671) } else { ("http", 15672) };
            format!("{scheme}://{}:{port}", amqp.url.host_str().unwrap_or_default())
        });
        Ok(Self {
            management: Address::parse(&management, &["http", "https"], "source.rabbitmq.managementURL", namespace)?,
            login: amqp.login.clone().unwrap_or_else(|| Login { user: "guest".into(), password: "guest".into() }),
            amqp,
        })
    }
}

/// No path, `/`, `//` and `/%2F` all mean the default virtual host, as they do to most clients.
fn parse_vhost(path: &str) -> String {
    path.strip_prefix('/').filter(|name| !name.is_empty()).map_or_else(|| "/".into(), decode)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_spelling_of_a_virtual_host_is_read() {
        for (path, name) in [
            ("", "/"),
            ("/", "/"),
            ("//", "/"),
            ("/%2F", "/"),
            ("/prod", "prod"),
            ("//prod", "/prod"),
            ("/%2fprod", "/prod"),
        ] {
            assert_eq!(super::parse_vhost(path), name);
        }
    }
}
