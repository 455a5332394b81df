use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use tokio::{sync::Mutex, time::Instant};

use super::{Shared, within};
use crate::{
    api::{SecretKeyRef, ValueFrom},
    broker::{ErrorKind, Result, error::root_cause},
};

/// The Secrets of one namespace, each fetched by name. It remembers what it read, to notice a rotation.
pub struct Secrets {
    client: Client,
    namespace: String,
    read: Mutex<Vec<Read>>,
}

type Data = HashMap<String, String>;
/// When the last `get` of a Secret began, and what it gave.
type Fetched = Mutex<Option<(Instant, Result<Arc<Data>>)>>;

/// By namespace and name, so that pools with one Secret share a `get`.
static FETCHED: Shared<(String, String), Fetched> = Shared::new();

struct Read {
    name: String,
    data: Arc<Data>,
    fetched: Arc<Fetched>,
}

impl Secrets {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { client, namespace: namespace.into(), read: Mutex::default() }
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub async fn optional(&self, secret: &str, key: &str) -> Result<Option<String>> {
        let mut read = self.read.lock().await;
        if let Some(read) = read.iter().find(|read| read.name == secret) {
            return Ok(read.data.get(key).cloned());
        }
        let fetched = FETCHED.get_or_create((self.namespace.clone(), secret.into()), |_| Ok(Fetched::default()))?;
        let data = self.no_older_than(Duration::ZERO, secret, &fetched).await?;
        let value = data.get(key).cloned();
        read.push(Read { name: secret.into(), data, fetched });
        Ok(value)
    }

    pub async fn required(&self, secret: &str, key: &str) -> Result<String> {
        self.optional(secret, key).await?.ok_or_else(|| {
            ErrorKind::SecretNotFound
                .because(format!("Secret {secret} has no key {key:?}; add it, or name another in spec.source"))
        })
    }

    pub async fn value(&self, from: &ValueFrom) -> Result<String> {
        let SecretKeyRef { name, key } = &from.secret_key_ref;
        self.required(name, key).await
    }

    pub async fn value_if_set(&self, from: Option<&ValueFrom>) -> Result<Option<String>> {
        futures::future::OptionFuture::from(from.map(|from| self.value(from))).await.transpose()
    }

    /// For a field that has a twin ending in `From`.
    pub async fn inline_or(&self, inline: Option<&str>, from: Option<&ValueFrom>) -> Result<String> {
        Ok(self.value_if_set(from).await?.unwrap_or_else(|| inline.unwrap_or_default().into()))
    }

    /// Whether a Secret that was read has changed or gone. An API server that is away changes nothing.
    /// What another pool has fetched within `age` will do.
    pub async fn have_changed(&self, age: Duration) -> bool {
        for Read { name, data: before, fetched } in self.read.lock().await.iter() {
            match self.no_older_than(age, name, fetched).await {
                Ok(now) if now != *before => return true,
                Err(error) if error.kind == ErrorKind::SecretNotFound => return true,
                _ => {}
            }
        }
        false
    }

    async fn no_older_than(&self, age: Duration, name: &str, fetched: &Fetched) -> Result<Arc<Data>> {
        let asked_at = Instant::now();
        let mut fetched = fetched.lock().await;
        if let Some((_, data)) = fetched.as_ref().filter(|(began, _)| *began + age >= asked_at) {
            return data.clone();
        }
        let (began, data) = (Instant::now(), self.fetch(name).await.map(Arc::new));
        fetched.insert((began, data)).1.clone()
    }

    async fn fetch(&self, name: &str) -> Result<Data> {
        let namespace = &self.namespace;
        let get = async {
            Api::<Secret>::namespaced(self.client.clone(), namespace).get_opt(name).await.map_err(|error| {
                ErrorKind::Unreachable.because(format!("cannot get Secret {name}: {}", root_cause(&error)))
            })
        };
        let secret = within(Duration::from_secs(10), "the API server", get).await?.ok_or_else(|| {
            ErrorKind::SecretNotFound.because(format!(
                "Secret {name} does not exist in namespace {namespace}; create it, or name another in spec.source"
            ))
        })?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end_matches(['\r', '\n']).to_owned();
        Ok(secret.data.into_iter().flatten().map(|(key, value)| (key, text(&value.0))).collect())
    }
}
