//! Reaches a broker at another address than the pool's, such as the near end of a port-forward.

use anyhow::{Result, bail};
use clap::Args;

use crate::{
    api::{Source, ValueFrom},
    broker::{Secrets, split_urls},
};

#[derive(Args)]
#[command(next_help_heading = "Reaching the broker")]
pub struct Detour {
    /// Where the broker is from here, such as localhost:5672. The pool's login is kept. A whole URL
    /// brings its own login instead, and the pool's URL is not read.
    #[arg(long, value_name = "HOST:PORT|URL", env = "WORKERPOOL_ADDRESS", hide_env_values = true)]
    address: Option<String>,
    /// The same for RabbitMQ's management API. Defaults to the host of --address on port 15672, unless
    /// the pool has a managementURL.
    #[arg(long, value_name = "HOST:PORT|URL")]
    management_address: Option<String>,
}

impl Detour {
    pub async fn apply(&self, source: &mut Source, secrets: &Secrets) -> Result<()> {
        if let (Source::RabbitMq(rabbitmq), Some(address)) = (&mut *source, &self.management_address) {
            rabbitmq.management_url = Some(moved(rabbitmq.management_url.as_deref().unwrap_or("http://"), address));
        }
        let Some(address) = &self.address else { return Ok(()) };
        let move_url = async |url: &mut Option<String>, from: &mut Option<ValueFrom>| {
            let from = from.take().filter(|_| !is_url(address));
            *url = Some(moved(&secrets.inline_or(url.as_deref(), from.as_ref()).await?, address));
            Ok(())
        };
        match source {
            Source::Kafka(kafka) => {
                kafka.bootstrap_servers = vec![address.clone()];
                Ok(())
            }
            Source::RabbitMq(rabbitmq) => move_url(&mut rabbitmq.url, &mut rabbitmq.url_from).await,
            Source::Redis(redis) => {
                // Sentinels would name the master by its address inside the cluster.
                redis.sentinel = None;
                move_url(&mut redis.url, &mut redis.url_from).await?;
                if let Some(master) = redis.url.as_ref().and_then(|url| url.strip_prefix("sentinel://")) {
                    redis.url = Some(format!("{}://{master}", if redis.tls.is_some() { "rediss" } else { "redis" }));
                }
                Ok(())
            }
            Source::Sqs(sqs) if sqs.credentials_secret_ref.is_some() => {
                sqs.endpoint = Some(moved(sqs.endpoint.as_deref().unwrap_or("http://"), address));
                Ok(())
            }
            _ => bail!("--address does not apply to this pool; for SQS under your own identity, set AWS_ENDPOINT_URL"),
        }
    }
}

fn is_url(address: &str) -> bool {
    address.contains("://")
}

/// The URL with another host and port. It is cut as text, because a password may hold any character.
fn moved(url: &str, address: &str) -> String {
    let url = split_urls(url).first().copied().unwrap_or(url);
    let Some((scheme, rest)) = url.split_once("://").filter(|_| !is_url(address)) else { return address.into() };
    let (login, place) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
    let path = place.find(['/', '?']).map_or("", |start| &place[start..]);
    format!("{scheme}://{login}{address}{path}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_host_and_port_change() {
        for (url, address, expected) in [
            ("amqp://app:p@s/s@rabbit/prod", "localhost:1", "amqp://app:p@s/s@localhost:1/prod"),
            ("rediss://redis:6379?x=y", "[::1]:1", "rediss://[::1]:1?x=y"),
            ("amqp://app:p;w@a/prod;amqp://app:p;w@b/prod", "localhost:1", "amqp://app:p;w@localhost:1/prod"),
            ("http://", "localhost:1", "http://localhost:1"),
            ("amqp://app:secret@rabbit/prod", "amqp://me:mine@localhost/prod", "amqp://me:mine@localhost/prod"),
        ] {
            assert_eq!(super::moved(url, address), expected);
        }
    }
}
