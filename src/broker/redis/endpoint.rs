//! Where a pool's Redis is and how to log in, from its source and Secrets.

use std::fmt;

use crate::{
    api::{self, RedisSource},
    broker::{
        ErrorKind, Result, Secrets,
        support::{
            TlsMaterial,
            address::{Address, Login, split_urls},
        },
    },
};

const FIELD: &str = "the URL in source.redis";
const SCHEMES: &[&str] = &["redis", "rediss", "valkey", "valkeys", "sentinel"];
/// Each server of a failover list takes a connection.
const MAX_URLS: usize = 16;
const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

#[derive(Clone, PartialEq)]
pub struct Endpoint {
    pub route: Route,
    pub login: Option<Login>,
    pub database: u16,
    /// `None` for plain TCP.
    pub tls: Option<TlsMaterial>,
}

#[derive(Clone, PartialEq)]
pub enum Route {
    Direct(Node),
    Sentinel(Sentinels),
}

#[derive(Clone, PartialEq)]
pub struct Sentinels {
    pub nodes: Vec<Node>,
    pub master_name: String,
    pub login: Option<Login>,
    /// Where to look for a master that they give a short name.
    pub namespace: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl Node {
    fn at(address: &Address, default_port: u16) -> Self {
        Self { host: address.host().to_ascii_lowercase(), port: address.url.port().unwrap_or(default_port) }
    }
}

impl Endpoint {
    /// One endpoint, or one for each server of a failover list.
    pub async fn read(source: &RedisSource, secrets: &Secrets) -> Result<Vec<Self>> {
        let url = secrets.inline_or(source.url.as_deref(), source.url_from.as_ref()).await?;
        let password_from = source.sentinel.as_ref().and_then(|sentinel| sentinel.password_from.as_ref());
        let sentinel_password = secrets.value_if_set(password_from).await?;
        let tls = TlsMaterial::read(source.tls.as_ref(), secrets).await?;
        Self::parse_list(source, &url, sentinel_password, tls, secrets.namespace())
    }

    fn parse_list(
        source: &RedisSource,
        text: &str,
        sentinel_password: Option<String>,
        tls: TlsMaterial,
        namespace: &str,
    ) -> Result<Vec<Self>> {
        let urls = split_urls(text);
        if urls.len() > MAX_URLS {
            return Err(ErrorKind::InvalidSource
                .because(format!("{FIELD} lists {} servers; list at most {MAX_URLS}", urls.len())));
        }
        // Celery lists its Sentinels as sentinel://a;sentinel://b, and they lead to one master.
        let urls_per_endpoint = if source.sentinel.is_some() { MAX_URLS } else { 1 };
        let mut endpoints = Vec::new();
        for urls in urls.chunks(urls_per_endpoint) {
            let endpoint = Self::parse(source, urls, sentinel_password.clone(), tls.clone(), namespace)?;
            if !endpoints.contains(&endpoint) {
                endpoints.push(endpoint);
            }
        }
        Ok(endpoints)
    }

    fn parse(
        source: &RedisSource,
        urls: &[&str],
        sentinel_password: Option<String>,
        tls: TlsMaterial,
        namespace: &str,
    ) -> Result<Self> {
        let invalid = |why: &str| ErrorKind::InvalidSource.because(format!("{FIELD} {why}"));
        let mut urls = urls.iter().copied();
        let address = Address::parse(urls.next().unwrap_or_default(), SCHEMES, FIELD, namespace)?;
        let route = match (&source.sentinel, address.url.scheme()) {
            (None, "sentinel") => return Err(invalid("names a Sentinel; set source.redis.sentinel.masterName")),
            (None, _) => Route::Direct(Node::at(&address, REDIS_PORT)),
            (Some(api::Sentinel { master_name, addresses, username, .. }), _) => {
                let mut nodes = vec![Node::at(&address, SENTINEL_PORT)];
                for more in urls.chain(addresses.iter().flatten().map(String::as_str)) {
                    let place = more.split_once("://").map_or(more, |(_, place)| place);
                    let more = Address::parse(&format!("redis://{place}"), SCHEMES, "a Sentinel's address", namespace)?;
                    nodes.push(Node::at(&more, SENTINEL_PORT));
                }
                let login = (username.is_some() || sentinel_password.is_some()).then(|| Login {
                    user: username.clone().unwrap_or_default(),
                    password: sentinel_password.unwrap_or_default(),
                });
                Route::Sentinel(Sentinels {
                    nodes,
                    master_name: master_name.clone(),
                    login,
                    namespace: namespace.into(),
                })
            }
        };
        let tls = match (address.url.scheme(), source.tls.is_some()) {
            ("redis" | "valkey", true) => {
                return Err(invalid("asks for no TLS, but tls is set; start it with rediss://"));
            }
            ("rediss" | "valkeys", _) | (_, true) => Some(tls),
            _ => None,
        };
        let get_parameter = |name| address.url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value);
        let database = match get_parameter("db").as_deref().unwrap_or(address.url.path().trim_matches('/')) {
            "" => 0,
            number => number.parse().map_err(|_| invalid("must end in the number of a database, such as /0"))?,
        };
        // redis-py and ioredis also take the login from the query.
        let Login { user, password } =
            address.login.clone().unwrap_or(Login { user: String::new(), password: String::new() });
        let or_parameter =
            |value: String, name| if value.is_empty() { get_parameter(name).unwrap_or_default().into() } else { value };
        let login = Login { user: or_parameter(user, "username"), password: or_parameter(password, "password") };
        let login = Some(login).filter(|login| !login.user.is_empty() || !login.password.is_empty());
        Ok(Self { route, login, database, tls })
    }

    pub fn name(&self) -> String {
        match &self.route {
            Route::Direct(node) => format!("Redis at {node}"),
            Route::Sentinel(Sentinels { nodes, master_name, .. }) => {
                let first = nodes.iter().map(Node::to_string).min().unwrap_or_default();
                format!("Redis master {master_name:?} of the Sentinel at {first}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse_list(url: &str, mut source: Value) -> Result<Vec<Endpoint>> {
        source["queues"] = json!(["jobs"]);
        Endpoint::parse_list(&serde_json::from_value(source).unwrap(), url, None, TlsMaterial::default(), "shop")
    }

    fn parse(url: &str, source: Value) -> Result<Endpoint> {
        let mut endpoints = parse_list(url, source)?;
        assert_eq!(endpoints.len(), 1, "{url}");
        Ok(endpoints.remove(0))
    }

    #[test]
    fn each_server_of_a_failover_list_has_its_own_login_and_database() {
        let url = "redis://:a;b@one/1;valkeys://two/2?username=app&password=c%40d;redis://:a;b@one/1;";
        let endpoints = parse_list(url, json!({})).unwrap();
        let describe = |endpoint: &Endpoint| {
            let Login { user, password } = endpoint.login.clone().unwrap();
            format!("{} {} {user}:{password} {}", endpoint.name(), endpoint.database, endpoint.tls.is_some())
        };
        assert_eq!(
            endpoints.iter().map(describe).collect::<Vec<_>>(),
            ["Redis at one.shop.svc:6379 1 :a;b false", "Redis at two.shop.svc:6379 2 app:c@d true"]
        );
    }

    #[test]
    fn a_url_means_what_it_means_to_the_workers() {
        for (url, name, database, tls) in [
            ("redis://redis", "Redis at redis.shop.svc:6379", 0, false),
            ("redis://:p@ss#@Redis:6380/", "Redis at redis.shop.svc:6380", 0, false),
            ("rediss://app:pw@cache.infra/3?ssl_cert_reqs=none", "Redis at cache.infra:6379", 3, true),
            ("redis://localhost/1?db=2", "Redis at localhost:6379", 2, false),
        ] {
            let endpoint = parse(url, json!({})).unwrap();
            assert_eq!((endpoint.name().as_str(), endpoint.database, endpoint.tls.is_some()), (name, database, tls));
        }
    }

    #[test]
    fn sentinels_come_from_the_url_and_from_the_list() {
        let source = json!({"sentinel": {"masterName": "main", "addresses": ["c.infra:5000"]}});
        let endpoint = parse("sentinel://:pw@a/1;sentinel://:pw@b:26380/1", source).unwrap();
        let Route::Sentinel(sentinels) = endpoint.route else { panic!("it goes straight to a server") };
        let nodes: Vec<_> = sentinels.nodes.iter().map(Node::to_string).collect();
        assert_eq!(nodes, ["a.shop.svc:26379", "b.shop.svc:26380", "c.infra:5000"]);
        assert!(sentinels.login.is_none(), "the master's password must not go to the Sentinels");
        assert_eq!((endpoint.database, endpoint.login.unwrap().password.as_str()), (1, "pw"));
    }

    #[test]
    fn a_url_that_contradicts_the_source_is_refused_with_the_cure() {
        for (url, source, cure) in [
            ("redis://redis", json!({"tls": {}}), "rediss://"),
            ("sentinel://redis", json!({}), "masterName"),
            ("redis://redis/jobs", json!({}), "such as /0"),
        ] {
            let error = parse(url, source).err().unwrap_or_else(|| panic!("{url} was accepted"));
            assert!(error.message.contains(cure), "{error}");
        }
    }
}
