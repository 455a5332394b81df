//! The lengths of lists. What pools ask for at about the same time goes to Redis in one pipeline.

use std::sync::Arc;

use tokio::{
    sync::{mpsc, oneshot},
    task::{JoinSet, yield_now},
};

use super::{
    link::{Link, ServerState},
    reply,
};
use crate::broker::{ErrorKind, Result};

pub type Keys = Arc<[String]>;
type Answer = Result<(Vec<Result<u64>>, ServerState)>;
type Request = (Keys, oneshot::Sender<Answer>);

pub struct Lengths {
    /// Each pool waits for its answer, so the number of pools bounds this.
    requests: mpsc::UnboundedSender<Request>,
    /// Dropping it ends the task.
    _task: JoinSet<()>,
}

impl Lengths {
    pub fn start(link: Arc<Link>) -> Self {
        let (requests, mut inbox) = mpsc::unbounded_channel();
        let mut task = JoinSet::new();
        task.spawn(async move {
            while let Some(first) = inbox.recv().await {
                // Let the other pools that woke at this instant ask too.
                yield_now().await;
                let more = std::iter::from_fn(|| inbox.try_recv().ok());
                answer(&link, std::iter::once(first).chain(more).collect()).await;
            }
        });
        Self { requests, _task: task }
    }

    /// A length for each key. A key that is refused fails alone.
    pub async fn of(&self, keys: &Keys) -> Answer {
        let (sender, answer) = oneshot::channel();
        // If the task has gone, so has the sender, and the wait ends at once.
        let _ = self.requests.send((keys.clone(), sender));
        answer.await.unwrap_or_else(|_| Err(ErrorKind::Unreachable.because("the operator is stopping")))
    }
}

async fn answer(link: &Link, requests: Vec<Request>) {
    let mut pipeline = redis::Pipeline::with_capacity(requests.len());
    for key in requests.iter().flat_map(|(keys, _)| keys.iter()) {
        pipeline.llen(key);
    }
    let mut replies = link.send_with_state(&pipeline).await.map(|(replies, state)| (replies.into_iter(), state));
    for (keys, sender) in requests {
        let lengths = replies.as_mut().map_err(|error| error.clone()).map(|(replies, state)| {
            let lengths = keys.iter().zip(replies).map(|(key, length)| reply::parse(length, &link.name, "LLEN", key));
            (lengths.collect(), state.clone())
        });
        // The pool may have stopped waiting.
        let _ = sender.send(lengths);
    }
}
