//! The client for the API server: kube's usual layers, over a pool that does not keep every connection of a burst.
//!
//! kube speaks HTTP/1, which has no ping, and a proxy acknowledges TCP keepalives for a dead backend. A silent
//! connection is therefore detected by timeouts on each response.

use std::{io, sync::Arc, time::Duration};

use axum::http::{Request, Response};
use futures::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{
        self,
        connect::{Connect, HttpConnector},
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt, retry::RetryPolicy},
};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::time::{Instant, timeout};
use tower::{BoxError, ServiceBuilder, retry::RetryLayer};
use tracing::warn;

/// Each call in flight takes a connection.
const IDLE_CONNECTIONS: usize = 8;
/// The API server ends each watch after this long, so a healthy connection is never silent for longer.
pub const WATCH_TIMEOUT_SECONDS: u32 = 30;
/// Below kube's own idle timeout of 5 s more than the watch's, which reconnects without an error.
const BODY_TIMEOUT: Duration = Duration::from_secs(WATCH_TIMEOUT_SECONDS as u64 + 4);
/// For the lists that fill the cache. Every other caller has a shorter timeout of its own.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(40);
/// A request that is cancelled after this long has timed out. It is below the timeout of a Lease renewal.
const MIN_TIMEOUT: Duration = Duration::from_millis(2500);

/// `timeout_count` counts the requests and watches that time out.
pub fn for_cluster(config: Config, timeout_count: Counter) -> anyhow::Result<Client> {
    anyhow::ensure!(
        config.proxy_url.is_none(),
        "the operator cannot reach the API server through a proxy; add the server to NO_PROXY, and use no proxy-url"
    );
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let mut connector = TimeoutConnector::new(config.rustls_https_connector_with_connector(tcp)?);
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_write_timeout(config.write_timeout);
    let pool = Arc::new(ConnectionPool { client: Mutex::new(build_http_client(&connector)), connector, timeout_count });
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(RetryLayer::new(RetryPolicy::server_retry()))
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .service_fn(move |request| pool.clone().send_request(request));
    Ok(Client::new(service, config.default_namespace))
}

fn build_http_client<C: Connect + Clone>(connector: &C) -> legacy::Client<C, Body> {
    legacy::Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_max_idle_per_host(IDLE_CONNECTIONS)
        .build(connector.clone())
}

struct ConnectionPool<C> {
    connector: C,
    client: Mutex<legacy::Client<C, Body>>,
    timeout_count: Counter,
}

impl<C: Connect + Clone + Send + Sync + 'static> ConnectionPool<C> {
    async fn send_request(self: Arc<Self>, request: Request<Body>) -> Result<Response<axum::body::Body>, BoxError> {
        let path: Arc<str> = request.uri().path().into();
        let response = self.client.lock().request(request);
        let response = self.wait_for_data(&path, RESPONSE_TIMEOUT, response).await??;
        Ok(response.map(|body| {
            let chunks = stream::try_unfold(body.into_data_stream(), move |mut chunks| {
                let (pool, path) = (self.clone(), path.clone());
                async move {
                    let chunk = pool.wait_for_data(&path, BODY_TIMEOUT, chunks.next()).await?;
                    Ok::<_, BoxError>(chunk.transpose()?.map(|chunk| (chunk, chunks)))
                }
            });
            axum::body::Body::from_stream(chunks.fuse())
        }))
    }

    /// Records a timeout if `data` takes longer than `limit`, or if the caller's own timeout cancels the wait.
    async fn wait_for_data<T>(&self, path: &str, limit: Duration, data: impl Future<Output = T>) -> io::Result<T> {
        let mut guard = TimeoutGuard { pool: self, path, waiting_since: Some(Instant::now()) };
        let data = timeout(limit, data).await.map_err(|_| {
            io::Error::new(io::ErrorKind::TimedOut, format!("the API server sent nothing for {} s", limit.as_secs()))
        })?;
        guard.waiting_since = None;
        Ok(data)
    }
}

struct TimeoutGuard<'a, C: Connect + Clone> {
    pool: &'a ConnectionPool<C>,
    path: &'a str,
    waiting_since: Option<Instant>,
}

impl<C: Connect + Clone> Drop for TimeoutGuard<'_, C> {
    fn drop(&mut self) {
        let Some(elapsed) = self.waiting_since.map(|since| since.elapsed()).filter(|elapsed| *elapsed >= MIN_TIMEOUT)
        else {
            return;
        };
        warn!(
            path = self.path,
            seconds = elapsed.as_secs(),
            "a connection to the API server timed out; closing it and all idle connections"
        );
        self.pool.timeout_count.inc();
        // Idle connections tend to fail together, and each would cost another timeout.
        *self.pool.client.lock() = build_http_client(&self.pool.connector);
    }
}
