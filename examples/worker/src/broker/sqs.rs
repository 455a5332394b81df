use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use aws_config::BehaviorVersion;
use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::{MessageAttributeValue, MessageSystemAttributeName, QueueAttributeName};
use serde_json::{Value, json};

use super::{Message, Source};

/// Tells `dlq peek` why a message is a dead letter, and `dlq redrive` where it came from.
const NOTE: &str = "workerpool-dead-letter";
const MOST_ATTRIBUTES: usize = 10;

pub struct Sqs {
    client: Client,
    /// They take turns; the next is in front.
    queues: VecDeque<String>,
}

struct Received {
    client: Client,
    queue: String,
    message: aws_sdk_sqs::types::Message,
}

pub async fn connect(queues: &[String]) -> Sqs {
    let config = aws_config::load_defaults(BehaviorVersion::latest()).await;
    Sqs { client: Client::new(&config), queues: queues.iter().cloned().collect() }
}

#[async_trait]
impl Source for Sqs {
    async fn receive(&mut self) -> Result<Option<Box<dyn Message>>> {
        let queue = self.queues[0].clone();
        self.queues.rotate_left(1);
        let request = self.client.receive_message().queue_url(&queue).wait_time_seconds(1);
        let request =
            request.message_system_attribute_names(MessageSystemAttributeName::All).message_attribute_names("All");
        let Some(message) = request.send().await?.messages.unwrap_or_default().pop() else {
            return Ok(None);
        };
        Ok(Some(Box::new(Received { client: self.client.clone(), queue, message })))
    }
}

impl Received {
    fn attribute(&self, name: MessageSystemAttributeName) -> Option<String> {
        self.message.attributes()?.get(&name).cloned()
    }

    /// The URL of the queue that the redrive policy names, if there is one.
    async fn dead_letter_queue(&self) -> Result<Option<String>> {
        let request = self.client.get_queue_attributes().queue_url(&self.queue);
        let attributes = request.attribute_names(QueueAttributeName::RedrivePolicy).send().await?.attributes;
        let Some(policy) = attributes.unwrap_or_default().remove(&QueueAttributeName::RedrivePolicy) else {
            return Ok(None);
        };
        let policy: Value = serde_json::from_str(&policy)?;
        let name = policy["deadLetterTargetArn"].as_str().and_then(|arn| arn.rsplit(':').next());
        Ok(self.client.get_queue_url().queue_name(name.context("no target")?).send().await?.queue_url)
    }
}

#[async_trait]
impl Message for Received {
    fn body(&self) -> &[u8] {
        self.message.body().unwrap_or_default().as_bytes()
    }

    fn delivery(&self) -> Option<u32> {
        self.attribute(MessageSystemAttributeName::ApproximateReceiveCount)?.parse().ok()
    }

    async fn acknowledge(&self) -> Result<()> {
        let request = self.client.delete_message().queue_url(&self.queue);
        request.set_receipt_handle(self.message.receipt_handle.clone()).send().await?;
        Ok(())
    }

    async fn release(&self) -> Result<()> {
        self.defer(Duration::ZERO).await.map(drop)
    }

    async fn defer(&self, wait: Duration) -> Result<bool> {
        let request = self.client.change_message_visibility().queue_url(&self.queue);
        let request = request.set_receipt_handle(self.message.receipt_handle.clone());
        request.visibility_timeout(wait.as_secs_f64().round() as i32).send().await?;
        Ok(true)
    }

    async fn dead_letter(&self, reason: &str, attempts: u32) -> Result<()> {
        // With nowhere to put it, it is left to come back after the visibility timeout.
        let Some(target) = self.dead_letter_queue().await? else { return Ok(()) };
        let mut attributes = self.message.message_attributes.clone().unwrap_or_default();
        if attributes.len() < MOST_ATTRIBUTES {
            let note = json!({"reason": reason, "attempts": attempts, "queue": self.queue.rsplit('/').next()});
            let note = MessageAttributeValue::builder().data_type("String").string_value(note.to_string());
            attributes.insert(NOTE.into(), note.build()?);
        }
        let sent = self
            .client
            .send_message()
            .queue_url(&target)
            .set_message_body(self.message.body.clone())
            .set_message_attributes(Some(attributes))
            .set_message_group_id(self.attribute(MessageSystemAttributeName::MessageGroupId))
            .set_message_deduplication_id(self.message.message_id.clone().filter(|_| target.ends_with(".fifo")))
            .send()
            .await;
        // The note can take the copy over the size limit. The redrive policy then moves the original.
        if let Some(error) = sent.as_ref().err().and_then(|error| error.as_service_error()) {
            eprintln!("{target} refused a dead letter, so it is left to the redrive policy: {error}");
            return self.release().await;
        }
        sent?;
        self.acknowledge().await
    }
}
