//! Redis has no key for an empty list, so a mistyped name looks like an idle queue. This looks for evidence.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;

use super::{celery::bindings, layout::Layout, link::Link};
use crate::broker::{ErrorKind, Notice, Result, support::Batched};

const PERIOD: Duration = Duration::from_secs(60);
const FIRST_SEARCH_TIMEOUT: Duration = Duration::from_millis(500);
/// The search covers about 100,000 keys, and keeps this many names.
const PAGES: usize = 100;
const KEYS_A_PAGE: usize = 1000;
const MOST_NAMES: usize = 200;

/// The queues that pools name, and how many pools do. They are nobody's typing mistake.
type Claimed = Arc<Mutex<HashMap<String, usize>>>;

pub struct Spelling {
    celery: bool,
    claimed: Claimed,
    findings: Batched<String, Finding>,
}

#[derive(Clone, PartialEq)]
enum Finding {
    Declared,
    Resembles(String),
    Nothing,
}

impl Spelling {
    pub fn start(link: Arc<Link>, layout: Layout, celery: bool) -> Self {
        let claimed = Claimed::default();
        let search = Arc::new(Search { link, layout, celery, claimed: claimed.clone() });
        let findings = Batched::start(PERIOD, move |queues| search.clone().run(queues));
        Self { celery, claimed, findings }
    }

    pub fn claim(&self, queues: &[String]) {
        let mut claimed = self.claimed.lock();
        queues.iter().for_each(|queue| *claimed.entry(queue.clone()).or_default() += 1);
    }

    pub fn release(&self, queues: &[String]) {
        let mut claimed = self.claimed.lock();
        for queue in queues {
            if let Some((queue, pools @ 2..)) = claimed.remove_entry(queue) {
                claimed.insert(queue, pools - 1);
            }
        }
    }

    /// Gives the first search a moment, so that a declared queue is not reported as unseen by the first poll.
    pub async fn wait_for_findings(&self, queues: &[String]) {
        let findings = queues.iter().map(|queue| self.findings.get(queue, false));
        let _ = tokio::time::timeout(FIRST_SEARCH_TIMEOUT, futures::future::join_all(findings)).await;
    }

    /// Takes the queues that are known to exist out of `unseen`, and says what there is to say of the rest.
    pub fn check(&self, unseen: &mut Vec<String>) -> Option<Notice> {
        let finding = |queue: &String| Some(self.findings.latest(queue)?.ok().flatten().unwrap_or(Finding::Nothing));
        unseen.retain(|queue| finding(queue) != Some(Finding::Declared));
        let findings: Vec<_> = unseen.iter().map(|queue| (queue, finding(queue))).collect();
        let near_miss = findings.iter().find(|(_, finding)| matches!(finding, Some(Finding::Resembles(_))));
        let (queue, finding) = near_miss.or(findings.first())?;
        let doubt = match finding {
            None if self.celery => return None,
            _ if self.celery => format!("no Celery app seems to have declared the queue {queue:?}"),
            _ => format!("the list {queue:?} has not been seen yet, and Redis keeps no key for an empty one"),
        };
        let cure = match finding {
            Some(Finding::Resembles(other)) => format!("did you mean {other:?}?"),
            _ => "if it should have work, check its name, keyPrefix and the URL's database".into(),
        };
        Some(Notice { reason: "QueueNotSeen", message: format!("{doubt}; {cure}"), stalls_work: false })
    }
}

struct Search {
    link: Arc<Link>,
    layout: Layout,
    celery: bool,
    claimed: Claimed,
}

impl Search {
    async fn run(self: Arc<Self>, queues: Vec<String>) -> Result<HashMap<String, Finding>> {
        let (declared, mut others) = if self.celery {
            let declared = self.declared(&queues).await?;
            let others = declared.iter().filter(|name| !self.claimed.lock().contains_key(*name)).cloned().collect();
            (declared, others)
        } else {
            (HashSet::new(), self.scan("", "list").await?)
        };
        others.sort();
        let finding = |queue: &String| match declared.contains(queue) {
            true => Finding::Declared,
            false => nearest(queue, &others).map_or(Finding::Nothing, |other| Finding::Resembles(other.clone())),
        };
        let mut findings = HashMap::new();
        for queue in queues {
            findings.insert(queue.clone(), finding(&queue));
            // Thousands of names against thousands of others would hold up every pool's poll.
            tokio::task::yield_now().await;
        }
        Ok(findings)
    }

    /// The queues that are bound to an exchange.
    async fn declared(&self, queues: &[String]) -> Result<HashSet<String>> {
        let mut declared = HashSet::new();
        // Most queues have an exchange of their own name, which takes no search.
        self.add_bound(queues, &mut declared).await?;
        if queues.iter().any(|queue| !declared.contains(queue)) {
            // A user without SCAN, or without the keys of other exchanges, keeps what has been found.
            for exchange in self.scan(bindings::KEY_PREFIX, "set").await.unwrap_or_default() {
                match self.add_bound(&[exchange], &mut declared).await {
                    Err(error) if error.kind == ErrorKind::Unreachable => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(declared)
    }

    async fn add_bound(&self, exchanges: &[String], queues: &mut HashSet<String>) -> Result<()> {
        for exchange in exchanges {
            let key = self.layout.key(&format!("{}{exchange}", bindings::KEY_PREFIX));
            let bound = bindings::read(&self.link, &key, &self.layout.separator).await?;
            queues.extend(bound.into_iter().map(|binding| binding.queue));
        }
        Ok(())
    }

    /// What follows `start` in the names of keys of one type. Lists that a pool names are left out.
    async fn scan(&self, start: &str, kind: &str) -> Result<Vec<String>> {
        let start = self.layout.key(start);
        let pattern: String = start.chars().flat_map(|letter| ['\\', letter]).chain(['*']).collect();
        let (mut cursor, mut names) = (0, Vec::new());
        for _ in 0..PAGES {
            let options = (cursor, "MATCH", &pattern, "COUNT", KEYS_A_PAGE, "TYPE", kind);
            let page: (u64, Vec<Vec<u8>>) = self.link.query("SCAN", &start, |command| _ = command.arg(options)).await?;
            let found = page.1.iter().filter_map(|key| str::from_utf8(key).ok()?.strip_prefix(&start));
            names
                .extend(found.filter(|name| self.celery || !self.claimed.lock().contains_key(*name)).map(String::from));
            cursor = page.0;
            if cursor == 0 || names.len() >= MOST_NAMES {
                break;
            }
        }
        names.truncate(MOST_NAMES);
        Ok(names)
    }
}

/// A name that is a slip of the fingers away. Names that differ only in their numbers are shards, not slips.
fn nearest<'a>(name: &str, others: &'a [String]) -> Option<&'a String> {
    let letters = |text: &str| text.replace(|letter: char| letter.is_ascii_digit(), "");
    let (its_letters, lowercase) = (letters(name), name.to_lowercase());
    let near = others.iter().filter(|other| other.len().abs_diff(name.len()) <= 2 && letters(other) != its_letters);
    let distances = near.map(|other| (strsim::osa_distance(&lowercase, &other.to_lowercase()), other));
    distances.filter(|(distance, _)| *distance <= (name.len() / 4).clamp(1, 2)).min().map(|(_, other)| other)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_slip_is_suggested() {
        let others = ["orders", "mail-1", "jobs"].map(String::from);
        for (name, expected) in [
            ("odrers", Some("orders")),
            ("ORDERS", Some("orders")),
            ("job", Some("jobs")),
            ("mail-2", None),
            ("logs", None),
        ] {
            assert_eq!(super::nearest(name, &others).map(String::as_str), expected, "{name}");
        }
    }
}
