//! Instant queries. An answer that is empty, stale, partial or not a number is an error, never 0.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use prometheus_http_query::response::Data;
use reqwest::{
    RequestBuilder, Response, StatusCode,
    header::{HeaderMap, HeaderName, HeaderValue},
};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;
use url::Url;

use super::{
    freshness::build_age_query,
    recording_rules::{RulesReply, add_rule_inputs},
    selectors::find_selectors,
};
use crate::{
    api::{PrometheusAuth, PrometheusServer, Span},
    broker::{
        Error, ErrorKind, Result, Secrets,
        support::{
            Shared, TlsMaterial,
            address::{Address, Login},
            http,
        },
    },
    scaling::Seconds,
};

const RULES_REFRESH_INTERVAL: Duration = Duration::from_secs(300);
const RULES_RETRY_INTERVAL: Duration = Duration::from_secs(10);
const RULES_TIMEOUT: Duration = Duration::from_secs(2);

static CONNECTIONS: Shared<(String, TlsMaterial), reqwest::Client> = Shared::new();

/// Clients of one server share its connections; each request carries its own login.
pub struct Client {
    pub(super) name: String,
    /// Where the spec describes the server, such as `source.prometheus`.
    field: String,
    url: Url,
    login: Option<Login>,
    headers: HeaderMap,
    stale_after: Span,
    http: Arc<reqwest::Client>,
    /// By query: when its recording rules are next read, and the PromQL for the age of its samples.
    age_queries: Mutex<HashMap<String, (Instant, Option<String>)>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub labels: HashMap<String, String>,
    pub value: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Number {
    /// Finite, and not negative.
    pub value: f64,
    /// The age of the samples behind it; 0 where that cannot be told.
    pub staleness: Seconds,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    data: Data,
    warnings: Option<Vec<String>>,
    /// VictoriaMetrics sets it when a storage node did not answer.
    is_partial: Option<bool>,
}

impl Client {
    /// Reads the Secrets, and makes no call. `field` is the path of `server` in the spec, for errors.
    pub async fn open(server: &PrometheusServer, field: &str, secrets: &Secrets) -> Result<Self> {
        let Address { mut url, login } =
            Address::parse(&server.url, &["http", "https"], &format!("{field}.url"), secrets.namespace())?;
        TlsMaterial::require_use(server.tls.as_ref(), url.scheme() == "https", &format!("{field}.url"))?;
        url.set_path(&query_path(url.path()));
        let auth = server.auth.clone().unwrap_or_default();
        let password = secrets.value_if_set(auth.password_from.as_ref()).await?;
        let tls = TlsMaterial::read(server.tls.as_ref(), secrets).await?;
        Ok(Self {
            name: format!("Prometheus at {}", url.authority()),
            field: field.into(),
            headers: headers(&auth, field, secrets).await?,
            login: auth.username.zip(password).map(|(user, password)| Login { user, password }).or(login),
            stale_after: server.stale_after(),
            http: CONNECTIONS.get_or_create((url.authority().into(), tls), |(_, tls)| http::client(tls))?,
            url,
            age_queries: Mutex::default(),
        })
    }

    /// Runs a query that must give exactly one number. `field` is its path in the spec, for errors.
    pub async fn number(&self, query: &str, field: &str) -> Result<Number> {
        let unusable = |what: &str| ErrorKind::BadReply.because(format!("{field} gave {what}"));
        let (series, staleness) = self.fresh(query, field).await?;
        match series[..] {
            [] => Err(unusable("no series; check its metric and labels, and that the exporter is being scraped")),
            [Series { value, .. }] if !value.is_finite() => {
                Err(unusable(&format!("{value}, which is not a finite number; look for a division by zero")))
            }
            [Series { value, .. }] if value < 0.0 => Err(unusable("a negative number; correct the query")),
            [Series { value, .. }] => Ok(Number { value, staleness }),
            _ => Err(unusable("several series; combine them into one with sum() or max()")),
        }
    }

    /// Runs a query that may give any number of series. Those without a finite value are left out.
    pub async fn series(&self, query: &str, field: &str) -> Result<Vec<Series>> {
        let (series, _) = self.fresh(query, field).await?;
        Ok(series.into_iter().filter(|series| series.value.is_finite()).collect())
    }

    async fn fresh(&self, query: &str, field: &str) -> Result<(Vec<Series>, Seconds)> {
        let (series, staleness) = futures::join!(self.run(query, field), self.staleness(query, field));
        let series = series?;
        let staleness = match staleness {
            // A server's limits may never allow the check. Work must still get pods; only a zero needs the proof.
            Err(error) if error.kind == ErrorKind::InvalidSource && series.iter().any(|one| one.value > 0.0) => 0.0,
            staleness => staleness?,
        };
        if staleness > self.stale_after.seconds() {
            return Err(ErrorKind::BadReply.because(format!(
                "{field} is stale: it reads a metric that has had no sample for {}, or whose scrape target is down; check the exporter, or raise {}.scrapeInterval",
                self.stale_after, self.field
            )));
        }
        Ok((series, staleness))
    }

    async fn staleness(&self, query: &str, field: &str) -> Result<Seconds> {
        let Some(age_query) = self.get_age_query(query, field).await else { return Ok(0.0) };
        let (response, field) = (self.send_query(&age_query).await?, format!("the staleness check of {field}"));
        // A server with a subset of PromQL cannot parse it. Any other error leaves the age unknown.
        if response.status() == StatusCode::BAD_REQUEST {
            return Ok(0.0);
        }
        Ok(self.parse_series(response, &field).await?.iter().map(|age| age.value).fold(0.0, f64::max))
    }

    async fn get_age_query(&self, query: &str, field: &str) -> Option<String> {
        let store = |interval: Duration, age_query: Option<String>| {
            self.age_queries.lock().insert(query.into(), (Instant::now() + interval, age_query.clone()));
            age_query
        };
        let cached = match self.age_queries.lock().get(query).cloned() {
            Some((refresh_at, age_query)) if Instant::now() < refresh_at => return age_query,
            cached => cached,
        };
        // Other values may come from the workers' own pods, whose targets end with them.
        let checks_targets = field.ends_with(".depth");
        let build = |selectors: &[_]| build_age_query(selectors, self.stale_after.0, checks_targets);
        let selectors = find_selectors(query);
        // Stored first, so that a poll that is cancelled here does not make the next one wait too.
        let previous = store(RULES_RETRY_INTERVAL, cached.map_or_else(|| build(&selectors), |cached| cached.1));
        match add_rule_inputs(selectors, |names| self.fetch_rules(names)).await {
            Ok(selectors) => store(RULES_REFRESH_INTERVAL, build(&selectors)),
            Err(_) => previous,
        }
    }

    /// Empty if the server does not list its rules.
    async fn fetch_rules(&self, names: BTreeSet<String>) -> Result<RulesReply> {
        let mut url = self.url.clone();
        url.set_path(&format!("{}rules", self.url.path().trim_end_matches("query")));
        url.query_pairs_mut()
            .append_pair("type", "record")
            .extend_pairs(names.iter().map(|name| ("rule_name[]", name)));
        let response = self.send_request(self.http.get(url).timeout(RULES_TIMEOUT)).await?;
        let status = response.status();
        let is_transient = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        match http::json(response, &self.name).await {
            Err(error) if !is_transient && error.kind == ErrorKind::BadReply => Ok(RulesReply::default()),
            result => result,
        }
    }

    async fn send_query(&self, query: &str) -> Result<Response> {
        self.send_request(self.http.get(self.url.clone()).query(&[("query", query)])).await
    }

    async fn send_request(&self, mut request: RequestBuilder) -> Result<Response> {
        if let Some(Login { user, password }) = &self.login {
            request = request.basic_auth(user, Some(password));
        }
        http::send(request.headers(self.headers.clone()), &self.name).await
    }

    async fn run(&self, query: &str, field: &str) -> Result<Vec<Series>> {
        self.parse_series(self.send_query(query).await?, field).await
    }

    async fn parse_series(&self, response: Response, field: &str) -> Result<Vec<Series>> {
        if !response.status().is_success() {
            return Err(self.refusal(response, field).await);
        }
        let Reply { data, warnings, is_partial } = http::json(response, &self.name).await?;
        if is_partial == Some(true) {
            return Err(ErrorKind::BadReply.because(format!(
                "{} answered {field} with isPartial: true, so data is missing; check its storage nodes",
                self.name
            )));
        }
        // Advice on a query's style comes as a warning too.
        if warnings.iter().flatten().any(|warning| !warning.starts_with("PromQL info")) {
            return Err(ErrorKind::BadReply.because(format!(
                "{} answered {field} with a warning, so data may be missing; run the query there to read it",
                self.name
            )));
        }
        match data {
            Data::Scalar(sample) => Ok(vec![Series { labels: Default::default(), value: sample.value() }]),
            Data::Vector(vector) => Ok(vector
                .into_iter()
                .map(|series| series.into_inner())
                .map(|(labels, sample)| Series { labels, value: sample.value() })
                .collect()),
            Data::Matrix(_) => Err(ErrorKind::InvalidSource
                .because(format!("{field} gives a range of samples; remove its [range], or use max_over_time()"))),
        }
    }

    async fn refusal(&self, response: Response, field: &str) -> Error {
        let (name, server, status) = (&self.name, &self.field, response.status());
        if [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&status) {
            return ErrorKind::AccessDenied.because(format!("{name} answered {status}; check {server}.auth"));
        }
        let reply = http::json::<Value>(response, name).await.unwrap_or_default();
        let Some(error_type) = reply.get("errorType") else {
            return ErrorKind::BadReply
                .because(format!("{name} answered {status}; check {server}.url, and that it is up"));
        };
        // VictoriaMetrics gives the HTTP status as the type.
        let (kind, verb) = match (error_type.as_str(), status) {
            (Some("bad_data"), _) | (_, StatusCode::BAD_REQUEST) => (ErrorKind::InvalidSource, "parse"),
            (Some("execution"), _) | (_, StatusCode::UNPROCESSABLE_ENTITY) => (ErrorKind::InvalidSource, "evaluate"),
            _ => (ErrorKind::BadReply, "finish"),
        };
        kind.because(format!("{name} cannot {verb} {field}; run the query there to see why"))
    }
}

/// People paste the address of the API, or of the page that they tried the query on.
fn query_path(path: &str) -> String {
    let path = path.trim_end_matches('/');
    let prefix = ["/api/v1/query", "/api/v1", "/graph"].iter().find_map(|end| path.strip_suffix(end));
    format!("{}/api/v1/query", prefix.unwrap_or(path))
}

async fn headers(auth: &PrometheusAuth, field: &str, secrets: &Secrets) -> Result<HeaderMap> {
    let mut texts = Vec::new();
    for header in &auth.headers {
        let value = secrets.inline_or(header.value.as_deref(), header.value_from.as_ref()).await?;
        texts.push((header.name.as_str(), value));
    }
    if let Some(token) = secrets.value_if_set(auth.bearer_token_from.as_ref()).await? {
        texts.push(("Authorization", format!("Bearer {}", token.trim_start_matches("Bearer "))));
    }
    let header = |(name, value): (&str, String)| {
        HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok()).ok_or_else(|| {
            ErrorKind::InvalidSource
                .because(format!("{field}.auth cannot be sent as header {name}; its value must be one line of text"))
        })
    };
    texts.into_iter().map(header).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_url_may_end_in_the_api_or_have_a_prefix() {
        for (path, prefix) in
            [("/", ""), ("/api/v1/query", ""), ("/graph", ""), ("/prometheus/", "/prometheus"), ("/p/api/v1/", "/p")]
        {
            assert_eq!(super::query_path(path), format!("{prefix}/api/v1/query"));
        }
    }
}
