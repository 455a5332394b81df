//! Peek and redrive for a list that the workers fill with dead letters.

use std::sync::Arc;

use async_trait::async_trait;

use super::{
    Server,
    celery::message::{PEEK_HEADERS, describe_task},
    connection::CallLimits,
    layout::Layout,
    lengths::Keys,
    scripts::{self, Entry, MoveRequest},
};
use crate::broker::{DeadLetter, DeadLetterQueue, Result};

const MESSAGES_A_CALL: usize = 200;
/// A task's id and reason are cut to no less than this, however little of its body is shown.
const MIN_HEADER_BYTES: usize = 4096;

pub struct DeadLetterList {
    server: Arc<Server>,
    layout: Layout,
    celery: bool,
    name: String,
    lists: Keys,
    /// The pool's queues whose dead letters it holds; at least one.
    queues: Vec<String>,
    /// For each list, how many messages a redrive has yet to look at. It ends the rotation of other pools' tasks.
    unscanned_counts: Option<Vec<usize>>,
}

impl DeadLetterList {
    pub(super) fn new(server: Arc<Server>, layout: Layout, celery: bool, name: String, queues: Vec<String>) -> Self {
        let lists: Keys = layout.lists(&name).into();
        Self { unscanned_counts: None, server, layout, celery, name, lists, queues }
    }

    async fn read_lengths(&self) -> Result<Vec<u64>> {
        self.server.lengths.of(&self.lists).await?.0.into_iter().collect()
    }
}

#[async_trait]
impl DeadLetterQueue for DeadLetterList {
    fn name(&self) -> &str {
        &self.name
    }

    async fn depth(&self) -> Result<u64> {
        Ok(self.read_lengths().await?.into_iter().fold(0, u64::saturating_add))
    }

    async fn peek(&mut self, limit: usize, max_body_bytes: usize) -> Result<Vec<DeadLetter>> {
        let link = &self.server.link;
        let (headers, max_bytes) = if self.celery {
            (&PEEK_HEADERS[..], max_body_bytes.max(MIN_HEADER_BYTES))
        } else {
            (&[][..], max_body_bytes)
        };
        let limits = CallLimits::for_dead_letters(max_bytes);
        let mut letters = Vec::new();
        for list in self.lists.iter() {
            let before = letters.len();
            while letters.len() < limit {
                let range = (letters.len() - before, (limit - letters.len()).min(MESSAGES_A_CALL));
                let entries = scripts::read_oldest(link, list, range, max_bytes, headers, limits).await?;
                if entries.is_empty() {
                    break;
                }
                letters.extend(entries.into_iter().map(|entry| {
                    let mut letter = match entry {
                        Entry::Body(body) => DeadLetter { body, ..DeadLetter::default() },
                        Entry::Task(headers) => describe_task(headers),
                    };
                    letter.body.truncate(max_body_bytes);
                    letter.body.shrink_to_fit();
                    letter
                }));
            }
        }
        Ok(letters)
    }

    async fn redrive(&mut self, limit: usize) -> Result<usize> {
        if self.unscanned_counts.is_none() {
            self.unscanned_counts =
                Some(self.read_lengths().await?.into_iter().map(|length| length as usize).collect());
        }
        let target_queues = if self.celery { &self.queues[..] } else { &self.queues[..1] };
        for (step, (list, unscanned)) in self.lists.iter().zip(self.unscanned_counts.iter_mut().flatten()).enumerate() {
            let destinations: Vec<_> =
                target_queues.iter().map(|queue| self.layout.lists(queue).swap_remove(step)).collect();
            while *unscanned > 0 && limit > 0 {
                let request = MoveRequest {
                    source: list,
                    destinations: &destinations,
                    queues: if self.celery { target_queues } else { &[] },
                    max_scanned: MESSAGES_A_CALL.min(*unscanned),
                    max_moved: limit,
                };
                let (moved, rotated) = scripts::move_oldest(&self.server.link, request).await?;
                let scanned = moved.saturating_add(rotated);
                *unscanned = if scanned == 0 { 0 } else { unscanned.saturating_sub(scanned) };
                if moved > 0 {
                    return Ok(moved.min(limit));
                }
            }
        }
        Ok(0)
    }

    fn redrive_warning(&self) -> Option<&'static str> {
        (!self.celery && self.queues.len() > 1)
            .then_some("a plain list does not say where a job failed, so all of them go to the pool's first queue")
    }
}
