//! Postgres, as the dependency behind the workers. It measures for itself how many jobs ran at once.

use std::collections::HashMap;
use std::net::SocketAddr;

use anyhow::Result;
use nix::unistd::geteuid;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::sync::OnceCell;
use tokio_postgres::{Client, NoTls};

use crate::bed::{Bed, Process, output};
use crate::job::Job;

/// A job holds a session for as long as it runs, and then leaves a row. A very long one waits at a gate.
const SCHEMA: &str = "
CREATE TABLE runs (job text, pod text, started timestamptz, finished timestamptz);
CREATE FUNCTION work(seconds float8) RETURNS void LANGUAGE sql AS 'SELECT pg_sleep(seconds)';
CREATE FUNCTION run_job(job text, pod text, seconds float8) RETURNS void LANGUAGE plpgsql AS $$
DECLARE started timestamptz := transaction_timestamp();
BEGIN
    IF seconds >= 1000 THEN PERFORM pg_advisory_xact_lock_shared(-1); ELSE PERFORM work(seconds); END IF;
    INSERT INTO runs VALUES (job, pod, started, clock_timestamp());
END $$;";

struct Server {
    address: SocketAddr,
    password: String,
    _process: Process,
}

impl Server {
    async fn start(bed: &Bed) -> Result<Self> {
        let (dir, address) = (bed.subdir("postgres")?, bed.free_address()?);
        let password = format!("{:032x}", rand::random::<u128>());
        std::fs::write(dir.join("password"), &password)?;
        let initialise = ["--pgdata=data", "--username=postgres", "--pwfile=password", "--auth=password", "--no-sync"];
        output(unprivileged(bed, "initdb").current_dir(&dir).args(initialise)).await?;
        std::fs::write(dir.join("data/pg_hba.conf"), "host all all all password\n")?;
        let mut command = unprivileged(bed, "postgres");
        command.current_dir(&dir).args(["-D", "data", "-F", "-N", "400", "-k", ""]);
        command.args(["-h", &address.ip().to_string(), "-p", &address.port().to_string()]);
        let mut process = Process::spawn(&mut command, dir.join("postgres.log"))?;
        process.until_ready("Postgres", async || connect(&url(address, &password, "postgres")).await).await?;
        Ok(Self { address, password, _process: process })
    }
}

/// Postgres refuses to run as root. In a user namespace it is someone else, and can still read the checkout.
fn unprivileged(bed: &Bed, program: &str) -> Command {
    if !geteuid().is_root() {
        return bed.command(program);
    }
    let mut command = bed.command("unshare");
    command.args(["--map-user=nobody", program]);
    command
}

fn url(address: SocketAddr, password: &str, database: &str) -> String {
    format!("postgres://postgres:{password}@{address}/{database}")
}

pub async fn connect(url: &str) -> Result<Client> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

/// One scenario's database.
pub struct Postgres {
    pub client: Client,
    url: String,
}

impl Postgres {
    pub async fn open(bed: &Bed, share: &str) -> Result<Self> {
        static SERVER: OnceCell<Server> = OnceCell::const_new();
        let Server { address, password, .. } = SERVER.get_or_try_init(|| Server::start(bed)).await?;
        connect(&url(*address, password, "postgres"))
            .await?
            .batch_execute(&format!("CREATE DATABASE \"{share}\""))
            .await?;
        let url = url(*address, password, share);
        let client = connect(&url).await?;
        client.batch_execute(include_str!("../../../examples/worker/schema.sql")).await?;
        client.batch_execute(SCHEMA).await?;
        Ok(Self { client, url })
    }

    /// Makes a Deployment's reference workers do their jobs here.
    pub fn behind(&self, mut workers: Value) -> Value {
        if let Some(env) = workers.pointer_mut("/spec/template/spec/containers/0/env").and_then(Value::as_array_mut) {
            env.push(json!({"name": "DATABASE_URL", "value": self.url}));
        }
        workers
    }

    /// Jobs that run until [`Postgres::end_long_jobs`], however slow the machine is.
    pub async fn long_jobs(&self, count: usize) -> Result<Vec<Job>> {
        self.client.batch_execute("SELECT pg_advisory_lock(-1)").await?;
        Ok(Job::burst(count, 1000.0))
    }

    pub async fn end_long_jobs(&self) -> Result<()> {
        Ok(self.client.batch_execute("SELECT pg_advisory_unlock_all()").await?)
    }

    /// Replaces the body of what a job does, which is PL/pgSQL with the job's time in `seconds`.
    pub async fn define_work(&self, body: &str) -> Result<()> {
        let head = "CREATE OR REPLACE FUNCTION work(seconds float8) RETURNS void LANGUAGE plpgsql";
        Ok(self.client.batch_execute(&format!("{head} AS $$ BEGIN {body}; END $$")).await?)
    }

    pub async fn running(&self) -> Result<i64> {
        self.sessions("state = 'active' AND query LIKE 'SELECT run_job%'").await
    }

    pub async fn finished(&self) -> Result<i64> {
        self.number("SELECT count(*) FROM runs").await
    }

    /// How often each job's change has been committed, by id.
    pub async fn changes(&self) -> Result<HashMap<String, i64>> {
        let rows = self.client.query("SELECT job, count(*) FROM runs GROUP BY job", &[]).await?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
    }

    /// How many of the other sessions meet `condition`, which is SQL over `pg_stat_activity`.
    pub async fn sessions(&self, condition: &str) -> Result<i64> {
        let others = "datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()";
        self.number(&format!("SELECT count(*) FROM pg_stat_activity WHERE {others} AND {condition}")).await
    }

    /// The most finished jobs that ran at once, by the database's own clock.
    pub async fn peak_concurrency(&self) -> Result<i64> {
        self.number(
            "SELECT coalesce(max(running), 0) FROM (
                SELECT sum(step) OVER (ORDER BY at, step) AS running
                FROM runs, LATERAL (VALUES (started, 1), (finished, -1)) AS steps (at, step)
            ) AS counts",
        )
        .await
    }

    async fn number(&self, query: &str) -> Result<i64> {
        Ok(self.client.query_one(query, &[]).await?.get(0))
    }
}
