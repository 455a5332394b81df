//! A TCP proxy that breaks a shared server for one test only.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use tokio::io::{self, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::Bed;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Behaviour {
    #[default]
    Forward,
    /// Nothing listens.
    Refuse,
    /// Accepts connections and never answers.
    Hang,
    /// Answers with bytes that belong to no protocol.
    Garbage,
}

/// Any number of ports that behave alike. They close when it is dropped.
#[derive(Default)]
pub struct Proxy {
    behaviour: watch::Sender<Behaviour>,
    open: Arc<AtomicUsize>,
    silence: watch::Sender<()>,
}

impl Proxy {
    /// Opens a port that leads to `server`.
    pub async fn front(&self, bed: &Bed, server: SocketAddr) -> Result<SocketAddr> {
        self.front_at(bed.free_address()?, server).await
    }

    /// For a server that tells its clients where to connect, and so must know `address` beforehand.
    pub async fn front_at(&self, address: SocketAddr, server: SocketAddr) -> Result<SocketAddr> {
        let mut listener = Some(TcpListener::bind(address).await?);
        let mut changes = self.behaviour.subscribe();
        let (open, silence) = (self.open.clone(), self.silence.clone());
        tokio::spawn(async move {
            loop {
                let behaviour = *changes.borrow_and_update();
                if behaviour == Behaviour::Refuse {
                    listener = None;
                } else if listener.is_none() {
                    listener = Some(TcpListener::bind(address).await?);
                }
                tokio::select! {
                    changed = changes.changed() => if changed.is_err() { return io::Result::Ok(()) },
                    Some(error) = accept(listener.as_ref(), server, behaviour, &open, &silence) => return Err(error),
                }
            }
        });
        Ok(address)
    }

    /// Changes the behaviour, and cuts every open connection.
    pub fn set(&self, behaviour: Behaviour) {
        self.behaviour.send_replace(behaviour);
    }

    /// The connections that are open now stay open, but forward nothing more. New ones work.
    pub fn silence_open_connections(&self) {
        self.silence.send_replace(());
    }

    pub fn open_connections(&self) -> usize {
        self.open.load(Relaxed)
    }
}

/// Serves connections until it is cancelled, which closes them.
async fn accept(
    listener: Option<&TcpListener>,
    server: SocketAddr,
    behaviour: Behaviour,
    open: &Arc<AtomicUsize>,
    silence: &watch::Sender<()>,
) -> Option<io::Error> {
    let listener = listener?;
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((client, _)) => {
                connections.spawn(serve(client, server, behaviour, silence.subscribe(), Counted::new(open)))
            }
            Err(error) => return Some(error),
        };
    }
}

async fn serve(
    mut client: TcpStream,
    server: SocketAddr,
    behaviour: Behaviour,
    mut silence: watch::Receiver<()>,
    _counted: Counted,
) -> io::Result<()> {
    client.set_nodelay(true)?;
    if behaviour == Behaviour::Forward {
        let mut server = TcpStream::connect(server).await?;
        server.set_nodelay(true)?;
        tokio::select! {
            biased;
            Ok(()) = silence.changed() => {}
            copied = io::copy_bidirectional(&mut client, &mut server) => return copied.map(drop),
        }
    }
    if behaviour == Behaviour::Garbage {
        client.write_all(&b"\xff\x00garbage\r\n".repeat(100)).await?;
    }
    io::copy(&mut client, &mut io::sink()).await.map(drop)
}

struct Counted(Arc<AtomicUsize>);

impl Counted {
    fn new(count: &Arc<AtomicUsize>) -> Self {
        count.fetch_add(1, Relaxed);
        Self(count.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
