//! The ground that everything else stands on: a directory, ports, certificates and processes.

mod isolation;
mod janitor;
mod pki;
mod process;

use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr as UnixAddr, UnixListener};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tokio::net::TcpSocket;
use tokio::process::Command;
use tokio::sync::OnceCell;

pub use pki::Pki;
pub use process::{Process, output, tail};

use crate::Cluster;

/// Whether a bed should be able to run the real kubelet.
#[derive(Clone, Copy, PartialEq)]
pub enum Nodes {
    StandIn,
    /// Also the real node, where the machine allows. The bed then has a network of its own, with
    /// no route in or out.
    Both,
}

pub struct Bed {
    /// Removed when the bed ends.
    pub dir: PathBuf,
    /// Where servers listen. Pods on either node can reach it.
    pub host: IpAddr,
    /// Why the real node cannot run, if it cannot.
    pub no_real_node: Option<String>,
    pub pki: Pki,
    /// Ignores the user's proxy settings.
    pub http: reqwest::Client,
    /// What `make tools` installed.
    pub tools: PathBuf,
    /// The programs of this workspace.
    pub binaries: PathBuf,
    cluster: OnceCell<Arc<Cluster>>,
    port_claims: Mutex<Vec<UnixListener>>,
}

impl Bed {
    /// Call this first in `main`. It runs the program again under a janitor, which ends whatever
    /// the program started however it stops, and returns only in that second run.
    pub fn enter(nodes: Nodes) -> Result<&'static Self> {
        let tools = env::var_os("TESTBED_TOOLS").map_or_else(|| repository().join(".tools"), PathBuf::from).join("env");
        ensure!(
            tools.join("bin/kube-apiserver").exists(),
            "{} holds no test tools; run `make tools`, or set TESTBED_TOOLS",
            tools.display()
        );
        let binaries = find_binaries()?;
        let place = janitor::enter(|| match nodes {
            Nodes::StandIn => Some("this bed was started without it".into()),
            Nodes::Both => isolation::obstacle(&[&tools, &binaries, repository(), &env::temp_dir()]),
        })?;
        // An error only means that a provider is installed already.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let host = match place.no_real_node {
            Some(_) => Ipv4Addr::LOCALHOST,
            None => isolation::BRIDGE,
        };
        Ok(Box::leak(Box::new(Self {
            pki: Pki::create(&place.dir, host.into())?,
            // A server may close an idle connection just as it is used again.
            http: reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).build()?,
            dir: place.dir,
            host: host.into(),
            no_real_node: place.no_real_node,
            tools,
            binaries,
            cluster: OnceCell::new(),
            port_claims: Mutex::default(),
        })))
    }

    /// Whether this is the run that the user started, before [`Bed::enter`] has run it again.
    pub fn is_first_run() -> bool {
        janitor::is_first_run()
    }

    /// The shared cluster, started on first use.
    pub async fn cluster(&'static self) -> Result<Arc<Cluster>> {
        let start = || Cluster::start(self, "cluster");
        self.cluster.get_or_try_init(start).await.cloned()
    }

    pub fn subdir(&self, name: &str) -> Result<PathBuf> {
        let dir = self.dir.join(name);
        fs::create_dir_all(&dir)?;
        Ok(dir)
    }

    /// An address on [`Bed::host`] whose port no other bed will take.
    pub fn free_address(&self) -> Result<SocketAddr> {
        // Below the range that the kernel hands to outgoing connections.
        (21_000..30_000)
            .find_map(|port| {
                // An abstract socket is a lock that dies with this process.
                let name = UnixAddr::from_abstract_name(format!("workerpool-testbed-{port}"));
                let claim = UnixListener::bind_addr(&name.ok()?).ok()?;
                // The probe must not listen: a process that is forked meanwhile would hold the port until its exec.
                let (probe, address) = (TcpSocket::new_v4().ok()?, SocketAddr::new(self.host, port));
                probe.set_reuseaddr(true).ok()?;
                probe.bind(address).ok()?;
                self.port_claims.lock().ok()?.push(claim);
                Some(address)
            })
            .context("no free port")
    }

    /// Where commands are looked up: this workspace's programs, the tools, then the system's.
    /// `TESTBED_PROGRAMS` comes first, to run the tests against another build of the operator and plugin.
    pub fn path(&self) -> String {
        let (binaries, tools) = (self.binaries.display(), self.tools.display());
        let other_build = env::var("TESTBED_PROGRAMS").map(|directory| directory + ":").unwrap_or_default();
        format!("{other_build}{binaries}:{tools}/bin:{}", isolation::SYSTEM_PATH)
    }

    /// A command that inherits none of the user's environment, and so none of their credentials.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", self.path())
            .env("HOME", &self.dir)
            .env("TMPDIR", &self.dir)
            .env("LANG", "C.UTF-8")
            .env("SSL_CERT_FILE", &self.pki.system_roots)
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .current_dir(&self.dir);
        command
    }
}

/// The root of the checkout.
pub fn repository() -> &'static Path {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.parent().unwrap_or(package)
}

/// The profile's output directory. Cargo keeps a test's own executable some levels below it.
fn find_binaries() -> Result<PathBuf> {
    let executable = env::current_exe()?;
    let directory = executable.ancestors().skip(1).find(|directory| directory.join("workerpool-operator").is_file());
    directory.map(Path::to_owned).with_context(|| {
        format!("no workerpool-operator in a directory above {}; run `make build`", executable.display())
    })
}
