use std::{collections::HashMap, hash::Hash, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use crate::broker::{ErrorKind, Result};

const FORGET_AFTER: Duration = Duration::from_secs(300);
/// A key stays in every batch this long after it was last asked for without patience.
const URGENT_FOR: Duration = Duration::from_secs(30);
/// The other keys take turns: this many in a batch, or as many as give each a turn in that many batches.
const PATIENT_KEYS: usize = 20;
const MOST_BATCHES_BETWEEN_TURNS: usize = 15;

/// Figures that are fetched in the background, in one batch for every key that a pool asked for lately.
/// `fetch` must have a deadline of its own.
pub struct Batched<K, V> {
    table: Arc<Table<K, V>>,
    batches: watch::Receiver<()>,
    /// Dropping it ends the task.
    _task: JoinSet<()>,
}

struct Table<K, V> {
    entries: Mutex<HashMap<K, Entry<V>>>,
    new_key: Notify,
}

struct Entry<V> {
    asked_at: Instant,
    urgent_at: Option<Instant>,
    fetched: Option<(Instant, Result<Option<V>>)>,
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static, V: Clone + Send + Sync + 'static> Batched<K, V> {
    pub fn start<F>(period: Duration, fetch: impl Fn(Vec<K>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<HashMap<K, V>>> + Send,
    {
        Self::stretching(period, |_| Duration::ZERO, fetch)
    }

    /// `stretch` is told the size of a batch, and gives the time to add after it. No new key cuts that short.
    pub fn stretching<F>(
        period: Duration,
        stretch: impl Fn(usize) -> Duration + Send + 'static,
        fetch: impl Fn(Vec<K>) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Result<HashMap<K, V>>> + Send,
    {
        let table = Arc::new(Table { entries: Mutex::default(), new_key: Notify::new() });
        let (sender, batches) = watch::channel(());
        let (mut task, shared) = (JoinSet::new(), table.clone());
        task.spawn(async move {
            loop {
                // New keys cut the wait short, but never to less than a tenth.
                let _ = timeout(period * 9 / 10, shared.new_key.notified()).await;
                let keys = shared.due();
                if !keys.is_empty() {
                    shared.store(&keys, fetch(keys.clone()).await);
                    sender.send_replace(());
                }
                sleep(period / 10 + stretch(keys.len())).await;
            }
        });
        Self { table, batches, _task: task }
    }

    /// The latest figure, without waiting. The outer `None` means that the key has not been fetched yet.
    pub fn latest(&self, key: &K) -> Option<Result<Option<V>>> {
        self.latest_with(key, false)
    }

    /// With `patience`, the key may be left out of some batches when there are many like it.
    pub fn latest_with(&self, key: &K, patience: bool) -> Option<Result<Option<V>>> {
        let (now, mut entries) = (Instant::now(), self.table.entries.lock());
        let urgent_at = (!patience).then_some(now);
        let Some(entry) = entries.get_mut(key) else {
            entries.insert(key.clone(), Entry { asked_at: now, urgent_at, fetched: None });
            self.table.new_key.notify_one();
            return None;
        };
        entry.asked_at = now;
        entry.urgent_at = urgent_at.or(entry.urgent_at.filter(|at| now - *at < URGENT_FOR));
        entry.fetched.as_ref().map(|(_, figure)| figure.clone())
    }

    /// The latest figure. It waits only the first time that a key is asked for.
    pub async fn get(&self, key: &K, patience: bool) -> Result<Option<V>> {
        let mut batches = self.batches.clone();
        loop {
            if let Some(value) = self.latest_with(key, patience) {
                return value;
            }
            batches.changed().await.map_err(|_| ErrorKind::Unreachable.because("the operator is stopping"))?;
        }
    }
}

impl<K: Clone + Eq + Hash, V: Clone> Table<K, V> {
    fn due(&self) -> Vec<K> {
        let mut entries = self.entries.lock();
        entries.retain(|_, entry| entry.asked_at.elapsed() < FORGET_AFTER);
        let (mut due, mut patient) = (Vec::new(), Vec::new());
        for (key, entry) in entries.iter() {
            match entry.fetched {
                Some((at, Ok(Some(_)))) if entry.urgent_at.is_none() => patient.push((at, key)),
                _ => due.push(key.clone()),
            }
        }
        patient.sort_by_key(|(fetched_at, _)| *fetched_at);
        patient.truncate(PATIENT_KEYS.max(patient.len().div_ceil(MOST_BATCHES_BETWEEN_TURNS)));
        due.extend(patient.into_iter().map(|(_, key)| key.clone()));
        due
    }

    fn store(&self, keys: &[K], mut figures: Result<HashMap<K, V>>) {
        let (now, mut entries) = (Instant::now(), self.entries.lock());
        for key in keys {
            if let Some(entry) = entries.get_mut(key) {
                let figure = figures.as_mut().map(|figures| figures.remove(key)).map_err(|error| error.clone());
                entry.fetched = Some((now, figure));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn patient_keys_take_turns_while_urgent_ones_are_in_every_batch() {
        let (sender, mut batches) = tokio::sync::mpsc::unbounded_channel();
        let batched = Batched::start(Duration::from_millis(1), move |keys: Vec<u32>| {
            let _ = sender.send(keys.clone());
            std::future::ready(Ok(keys.into_iter().map(|key| (key, ())).collect()))
        });
        (0..101).for_each(|key| _ = batched.latest_with(&key, key > 0));
        assert_eq!(batches.recv().await.unwrap().len(), 101);

        let mut fetched = Vec::new();
        for _ in 0..5 {
            let batch = batches.recv().await.unwrap();
            assert!(batch.contains(&0) && batch.len() == 1 + PATIENT_KEYS, "{batch:?}");
            fetched.extend(batch);
        }
        assert!((0..101).all(|key| fetched.contains(&key)));
    }
}
