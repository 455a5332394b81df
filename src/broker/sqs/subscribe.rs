//! The calls to SNS about one topic.

pub mod access_policy;

use std::collections::HashMap;

use aws_sdk_sns::{
    Client,
    config::{Builder, Region},
};

use super::account::Account;
use crate::broker::{Error, ErrorKind, Result};

pub const RAW_DELIVERY: &str = "RawMessageDelivery";
pub const REDRIVE_POLICY: &str = "RedrivePolicy";

pub struct Topic<'a> {
    pub arn: &'a str,
    account: &'a Account,
    client: Client,
}

pub fn get_region(arn: &str) -> &str {
    arn.split(':').nth(3).unwrap_or_default()
}

impl<'a> Topic<'a> {
    pub async fn new(account: &'a Account, arn: &'a str) -> Self {
        // The topic may be in another region than the queue.
        let config = Builder::from(account.config().await).region(Region::new(get_region(arn).to_owned()));
        Self { arn, account, client: Client::from_conf(config.build()) }
    }

    /// The ARN of the queue's subscription.
    pub async fn find_subscription(&self, queue_arn: &str) -> Result<Option<String>> {
        let pages = self.client.list_subscriptions_by_topic().topic_arn(self.arn).into_paginator();
        let subscriptions =
            pages.items().send().try_collect().await.map_err(|error| match error.as_service_error() {
                Some(error) if error.is_not_found_exception() => ErrorKind::InvalidSource
                    .because(format!("topic {} does not exist; create it, or correct subscribe.topic", self.arn)),
                _ => self.account.explain(error, "sns:ListSubscriptionsByTopic", self.arn),
            })?;
        let subscriptions = subscriptions.into_iter().filter(|subscription| subscription.endpoint() == Some(queue_arn));
        let mut arns = subscriptions.filter_map(|subscription| subscription.subscription_arn);
        match arns.find(|arn| arn != "Deleted") {
            Some(arn) if !arn.starts_with("arn:") => Err(self.describe_pending_confirmation()),
            arn => Ok(arn),
        }
    }

    pub async fn create_subscription(&self, queue_arn: &str, attributes: HashMap<String, String>) -> Result<()> {
        let request = self.client.subscribe().topic_arn(self.arn).protocol("sqs").endpoint(queue_arn);
        let reply = request.set_attributes(Some(attributes)).send().await;
        match reply.map_err(|error| self.account.explain(error, "sns:Subscribe", self.arn))?.subscription_arn() {
            Some(arn) if arn.starts_with("arn:") => Ok(()),
            _ => Err(self.describe_pending_confirmation()),
        }
    }

    pub async fn read_attributes(&self, subscription_arn: &str) -> Result<HashMap<String, String>> {
        let reply = self.client.get_subscription_attributes().subscription_arn(subscription_arn).send().await;
        let reply = reply.map_err(|error| self.account.explain(error, "sns:GetSubscriptionAttributes", self.arn))?;
        Ok(reply.attributes.unwrap_or_default())
    }

    pub async fn set_attribute(&self, subscription_arn: &str, name: &str, value: &str) -> Result<()> {
        let request = self.client.set_subscription_attributes().subscription_arn(subscription_arn);
        let reply = request.attribute_name(name).attribute_value(value).send().await;
        reply.map(drop).map_err(|error| self.account.explain(error, "sns:SetSubscriptionAttributes", self.arn))
    }

    fn describe_pending_confirmation(&self) -> Error {
        ErrorKind::InvalidSource.because(format!("its subscription to {} waits for confirmation; confirm it", self.arn))
    }
}
