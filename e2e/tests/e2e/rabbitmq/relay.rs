//! Relays in front of a real server, for a slow link and for releases that cannot be installed.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use axum::body::to_bytes;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde_json::Value;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use workerpool_e2e::Bed;
use workerpool_e2e::web::{self, Web};

/// From 4.2.6.
const MAX_FILTER_LENGTH: usize = 1024;

/// It stops when it is dropped.
pub struct AmqpRelay {
    pub address: SocketAddr,
    _task: JoinSet<io::Result<()>>,
}

/// `edit` may change what a client sends.
pub async fn start_amqp(
    bed: &Bed,
    server: SocketAddr,
    bytes_per_second: u32,
    edit: fn(&mut [u8]),
) -> Result<AmqpRelay> {
    let address = bed.free_address()?;
    let (listener, mut task) = (TcpListener::bind(address).await?, JoinSet::new());
    task.spawn(async move {
        let mut directions = JoinSet::new();
        loop {
            let (from_client, to_client) = listener.accept().await?.0.into_split();
            let (from_server, to_server) = TcpStream::connect(server).await?.into_split();
            directions.spawn(copy_stream(from_client, to_server, bytes_per_second, edit));
            directions.spawn(copy_stream(from_server, to_client, bytes_per_second, |_| {}));
        }
    });
    Ok(AmqpRelay { address, _task: task })
}

async fn copy_stream(
    mut reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
    bytes_per_second: u32,
    edit: fn(&mut [u8]),
) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    while let byte_count @ 1.. = reader.read(&mut buffer).await? {
        edit(&mut buffer[..byte_count]);
        writer.write_all(&buffer[..byte_count]).await?;
        tokio::time::sleep(Duration::from_secs(byte_count as u64) / bytes_per_second).await;
    }
    Ok(())
}

/// The management API of a later `version`. `edit_queue` may change each queue in a list.
pub async fn start_management(
    bed: &'static Bed,
    server: SocketAddr,
    version: &'static str,
    edit_queue: fn(&mut Value),
) -> Result<Web> {
    Web::serve(bed, move |mut request, body| async move {
        let mut query = url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        if query.any(|(name, value)| name == "name" && value.len() > MAX_FILTER_LENGTH) {
            return StatusCode::BAD_REQUEST.into_response();
        }
        request.headers.remove(header::ACCEPT_ENCODING);
        let (parts, body) = web::forward(bed, server, request, body).await.into_parts();
        let bytes = to_bytes(body, usize::MAX).await.unwrap_or_default();
        let Ok(mut reply) = serde_json::from_slice::<Value>(&bytes) else {
            return (parts.status, bytes).into_response();
        };
        if let Some(actual) = reply.get_mut("rabbitmq_version") {
            *actual = version.into();
        }
        reply.get_mut("items").and_then(Value::as_array_mut).into_iter().flatten().for_each(edit_queue);
        (parts.status, reply.to_string()).into_response()
    })
    .await
}
