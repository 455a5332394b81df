//! What reading costs Redis, by its own counters, and what a server can cost the operator.

use std::time::Instant;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::time::sleep;
use workerpool::broker::ErrorKind;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::manifests::With;
use workerpool_e2e::servers::{Broker, Redis};
use workerpool_e2e::wait::seconds;

use crate::harness::{Case, case};
use crate::reader::Reader;

/// Makes ARGV[1] tasks of a kilobyte wait in `jobs`, and workers hold ARGV[2] more, every tenth from `other`.
const FILL: &str = r#"
local message = {body = string.rep('x', 1000), headers = {eta = cjson.null}}
local waiting, now = cjson.encode(message), redis.call('TIME')[1]
for _ = 1, ARGV[1] do redis.call('LPUSH', 'jobs', waiting) end
for n = 1, ARGV[2] do
  local tag = string.format('%036d', n)
  redis.call('HSET', 'unacked', tag, cjson.encode({message, '', n % 10 == 0 and 'other' or 'jobs'}))
  redis.call('ZADD', 'unacked_index', now - 1 + n / 1e5, tag)
end"#;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_large_celery_backlog_is_cheap_to_read),
        case!(pools_that_poll_together_share_a_connection_and_a_pipeline),
        case!(an_endless_reply_is_cut_off),
    ]
}

/// The commands, scripts' included, and the bytes of replies since the last call.
async fn spent(redis: &Redis) -> Result<(u64, u64)> {
    let bytes = redis.statistic("total_net_output_bytes").await?;
    let commands = redis.statistic("total_commands_processed").await?;
    redis.run_command(&["CONFIG", "RESETSTAT"]).await?;
    Ok((commands, bytes))
}

async fn a_large_celery_backlog_is_cheap_to_read(s: &Scenario) -> Result<()> {
    let redis = s.broker::<Redis>(&[]).await?;
    redis.run_command(&["EVAL", FILL, "0", "100000", "10000"]).await?;
    let open = async |queue| {
        let source = redis.source(&[queue]).with(json!({"redis": {"layout": "Celery", "processingSuffix": null}}));
        Reader::open_with(s, source, json!({"worker": {"timeout": "30m"}})).await
    };
    let (jobs, other) = (open("jobs").await?, open("other").await?);
    spent(&redis).await?;

    // The tasks alone are 10 MB. Each is looked at once, inside Redis, for both pools.
    jobs.counts(100_000, 9_000).await?;
    other.counts(0, 1_000).await?;
    let (commands, bytes) = spent(&redis).await?;
    assert!(commands < 11_500 && bytes < 8_000_000, "the first reading took {commands} commands and {bytes} bytes");

    for _ in 0..40 {
        jobs.counts(100_000, 9_000).await?;
        sleep(seconds(1) / 5).await;
    }
    let (commands, bytes) = spent(&redis).await?;
    assert!(commands < 40 * 8 && bytes < 40 * 200, "40 steady polls took {commands} commands and {bytes} bytes");

    // With the store changing all the time, its index of under a megabyte is read every 5 s.
    let start = Instant::now();
    for done in 1..=40 {
        redis.run_command(&["ZREM", "unacked_index", &format!("{done:036}")]).await?;
        jobs.read().await?;
        sleep(seconds(1) / 5).await;
    }
    jobs.counts(100_000, 9_000 - 36).await?;
    let ((_, bytes), readings) = (spent(&redis).await?, 1 + start.elapsed().as_secs() / 4);
    assert!(bytes < readings * 800_000, "{readings} readings took {bytes} bytes");
    Ok(())
}

async fn pools_that_poll_together_share_a_connection_and_a_pipeline(s: &Scenario) -> Result<()> {
    const POOLS: u64 = 100;
    const ROUNDS: u64 = 10;
    let redis = s.broker::<Redis>(&[]).await?;
    let mut readers = Vec::new();
    for pool in 0..POOLS {
        let queue = format!("jobs-{pool}");
        redis.send(&queue, &Job::burst(pool as usize + 1, 0.0)).await?;
        let source = redis.source(&[&queue]).with(json!({"redis": {"processingSuffix": null}}));
        readers.push(Reader::open_with(s, source, json!({"deadLetter": {"enabled": false}})).await?);
    }
    assert!(readers[0].broker.pacing(false).together);
    spent(&redis).await?;

    for _ in 0..ROUNDS {
        let seen = try_join_all(readers.iter().map(Reader::read)).await?;
        assert!(seen.iter().map(|seen| seen.reading.ready).eq(1..=POOLS), "a pool got another's answer");
    }
    let packets = redis.statistic("total_reads_processed").await?;
    assert_eq!(redis.statistic("total_connections_received").await?, 1);
    let (commands, _) = spent(&redis).await?;
    // Each pipeline ends with ROLE.
    assert!(
        commands <= POOLS * ROUNDS + packets + 10 && packets <= POOLS * ROUNDS / 4,
        "{commands} commands in {packets} packets"
    );
    Ok(())
}

async fn an_endless_reply_is_cut_off(s: &Scenario) -> Result<()> {
    let address = s.bed.free_address()?;
    let listener = TcpListener::bind(address).await?;
    let flood = async {
        while let Ok((mut client, _)) = listener.accept().await {
            // Only once it is asked.
            let _ = client.readable().await;
            let mut sent = client.write_all(b"$9000000000\r\n").await;
            while sent.is_ok() {
                sent = client.write_all(&[b'x'; 1 << 16]).await;
            }
        }
    };
    let reader = Reader::open(s, json!({"redis": {"url": format!("redis://{address}"), "queues": ["jobs"]}})).await?;
    tokio::select! {
        refusal = reader.fails(ErrorKind::BadReply, "more than 16 MiB") => refusal.map(drop),
        () = flood => anyhow::bail!("the server stopped"),
    }
}
