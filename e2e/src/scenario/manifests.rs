//! The objects that tests start from, as JSON. [`With::with`] changes what a test cares about.

use serde_json::{Value, json};

use crate::cluster::{WORKER_IMAGE, stand_in};
use crate::servers::SECRET;

/// The name of a scenario's pool, and of its Deployment.
pub const NAME: &str = "orders";

/// A pool with short timers that wants one pod for five messages, up to ten pods.
/// Its `maxWait` is so long that age plays no part.
pub fn pool(source: Value) -> Value {
    json!({
        "apiVersion": "workerpool.dev/v1alpha1",
        "kind": "WorkerPool",
        "metadata": {"name": NAME},
        "spec": {
            "scaleTargetRef": {"name": NAME},
            "source": source,
            "scaling": {
                "maxWait": "1h",
                "maxConcurrency": 10,
                "messagesPerReplica": 5,
                "pollInterval": "500ms",
                "scaleDownDelay": "3s",
                "idleAfter": "3s",
            },
            "worker": {"timeout": "20s", "typicalDuration": "100ms"},
        },
    })
}

/// A Deployment on the stand-in node that runs `container`, with the broker's credentials.
pub fn deployment(replicas: u32, container: Value) -> Value {
    let defaults = json!({
        "name": "worker",
        "image": WORKER_IMAGE,
        "imagePullPolicy": "Never",
        "envFrom": [{"secretRef": {"name": SECRET}}],
    });
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": NAME},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": NAME}},
            "template": {
                "metadata": {"labels": {"app": NAME}},
                "spec": {
                    "schedulerName": stand_in::SCHEDULER,
                    "containers": [defaults.with(container)],
                },
            },
        },
    })
}

/// Pods that take no messages, so that a test decides the depth of the queue.
pub fn sleepers(replicas: u32) -> Value {
    deployment(replicas, json!({"command": ["sleep", "86400"], "envFrom": null}))
}

pub fn secret(name: &str, keys: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": keys})
}

/// The value of a field that ends in `From`.
pub fn from_secret(name: &str, key: &str) -> Value {
    json!({"secretKeyRef": {"name": name, "key": key}})
}

pub trait With: Sized {
    /// Applies a JSON merge patch: objects merge, `null` removes, anything else replaces.
    fn with(self, patch: Value) -> Self;

    /// Adds a variable to a Deployment's first container.
    fn with_env(self, name: &str, value: &str) -> Self;

    fn with_spec(self, patch: Value) -> Self {
        self.with(json!({"spec": patch}))
    }

    fn named(self, name: &str) -> Self {
        self.with(json!({"metadata": {"name": name}}))
    }

    /// Gives a Deployment's pods another `app` label, so that they are its own.
    fn selecting(self, app: &str) -> Self {
        let labels = json!({"app": app});
        self.with_spec(json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}}))
    }

    /// Makes a Deployment one of several: it gets this name, and pods of its own.
    fn apart_as(self, name: &str) -> Self {
        self.named(name).selecting(name)
    }

    /// Moves a Deployment's pods from the stand-in to the real node.
    fn on_real_node(self) -> Self {
        self.with_spec(json!({"template": {"spec": {"schedulerName": null}}}))
    }

    /// Makes a Deployment's pods take this long to start on the stand-in.
    fn starting_in(self, seconds: u32) -> Self {
        let annotations = json!({stand_in::START_DELAY: seconds.to_string()});
        self.with_spec(json!({"template": {"metadata": {"annotations": annotations}}}))
    }
}

impl With for Value {
    fn with(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self, &patch);
        self
    }

    fn with_env(mut self, name: &str, value: &str) -> Self {
        let env = &mut self["spec"]["template"]["spec"]["containers"][0]["env"];
        *env = env.as_array().into_iter().flatten().cloned().chain([json!({"name": name, "value": value})]).collect();
        self
    }
}
