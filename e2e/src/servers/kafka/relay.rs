//! A relay that edits a real broker's responses, so that it looks like an older or partial server.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::Server;

const API_VERSIONS: i16 = 18;
pub const CREATE_PARTITIONS: i16 = 37;
pub const CONSUMER_GROUP_DESCRIBE: i16 = 69;
pub const DESCRIBE_CONFIGS: i16 = 32;
pub const DESCRIBE_GROUPS: i16 = 15;

#[derive(Clone, Copy, Default)]
pub struct Edits {
    /// API keys to remove from the ApiVersions response.
    pub hidden_apis: &'static [i16],
    /// The `inter.broker.protocol.version` to report.
    pub protocol_version: Option<&'static str>,
}

/// It closes its connections when it is dropped.
pub struct Relay {
    pub address: SocketAddr,
    _task: JoinSet<()>,
}

impl Relay {
    pub async fn start(server: &Server, edits: Edits) -> Result<Self> {
        let (upstream, address) = server.take_spare_listener()?;
        let (listener, mut task) = (TcpListener::bind(address).await?, JoinSet::new());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay_connection(client, upstream, edits));
            }
        });
        Ok(Self { address, _task: task })
    }
}

async fn relay_connection(mut client: TcpStream, upstream: SocketAddr, edits: Edits) -> Result<()> {
    let mut server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, mut to_client), (from_server, mut to_server)) = (client.split(), server.split());
    let (mut from_client, mut from_server) = (BufReader::new(from_client), BufReader::new(from_server));
    // Responses come in the order of their requests, and carry no API key.
    let (key_sender, mut key_receiver) = mpsc::unbounded_channel();
    let relay_requests = async {
        loop {
            let request = read_frame(&mut from_client).await?;
            key_sender.send(i16::from_be_bytes(*request.first_chunk().context("an empty request")?))?;
            write_frame(&mut to_server, &request).await?;
        }
    };
    let relay_responses = async {
        loop {
            let mut response = read_frame(&mut from_server).await?;
            match (key_receiver.recv().await, edits.protocol_version) {
                (Some(API_VERSIONS), _) => hide_apis(&mut response, edits.hidden_apis),
                (Some(DESCRIBE_CONFIGS), Some(version)) => insert_protocol_version(&mut response, version),
                _ => {}
            }
            write_frame(&mut to_client, &response).await?;
        }
    };
    tokio::select! { result = relay_requests => result, result = relay_responses => result }
}

async fn read_frame(stream: &mut BufReader<ReadHalf<'_>>) -> Result<Vec<u8>> {
    let mut frame = vec![0; stream.read_u32().await? as usize];
    stream.read_exact(&mut frame).await?;
    Ok(frame)
}

async fn write_frame(stream: &mut WriteHalf<'_>, frame: &[u8]) -> Result<()> {
    Ok(stream.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).await?)
}

/// In version 3, the correlation id and the error code precede the array's length plus one, and 7-byte entries.
fn hide_apis(response: &mut [u8], hidden_apis: &[i16]) {
    const UNASSIGNED_KEY_OFFSET: i16 = 1000;
    let entry_count = usize::from(response[6]).saturating_sub(1);
    for entry in response[7..].as_chunks_mut::<7>().0.iter_mut().take(entry_count) {
        let key = i16::from_be_bytes([entry[0], entry[1]]);
        if hidden_apis.contains(&key) {
            entry[..2].copy_from_slice(&(key + UNASSIGNED_KEY_OFFSET).to_be_bytes());
        }
    }
}

/// Replaces the name and value of another entry in a broker's config.
fn insert_protocol_version(response: &mut Vec<u8>, version: &str) {
    let encode_entry = |strings: [&str; 2]| {
        strings.map(|text| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()).concat()
    };
    let replaced_entry = encode_entry(["num.network.threads", "1"]);
    if let Some(start) = response.windows(replaced_entry.len()).position(|window| window == replaced_entry) {
        response.splice(start..start + replaced_entry.len(), encode_entry(["inter.broker.protocol.version", version]));
    }
}
