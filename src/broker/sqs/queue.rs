//! One SQS queue: its spellings and its attributes.

use std::{collections::HashMap, time::Duration};

use aws_sdk_sqs::types::QueueAttributeName;
use serde_json::Value;
use tokio::{sync::OnceCell, time::sleep};
use url::Url;

use super::account::Account;
use crate::broker::{ErrorKind, Result};

/// The DNS suffixes of every partition, IPv4 and dual-stack.
const AWS_DOMAINS: [&str; 14] = [
    ".amazonaws.com",
    ".api.aws",
    ".amazonaws.com.cn",
    ".api.amazonwebservices.com.cn",
    ".amazonaws.eu",
    ".api.amazonwebservices.eu",
    ".c2s.ic.gov",
    ".api.aws.ic.gov",
    ".sc2s.sgov.gov",
    ".api.aws.scloud",
    ".cloud.adc-e.uk",
    ".api.cloud-aws.adc-e.uk",
    ".csp.hci.ic.gov",
    ".api.aws.hci.ic.gov",
];
/// What SQS applies to a redrive policy without `maxReceiveCount`.
const DEFAULT_MAX_RECEIVE_COUNT: u64 = 10;
/// SQS requires this wait between creating a queue and using it.
const CREATION_DELAY: Duration = Duration::from_secs(1);
const MAX_READS_AFTER_CREATION: u32 = 5;

#[derive(Debug)]
pub struct Queue {
    pub name: String,
    pub region: Option<String>,
    /// Where its URL points, if that is not AWS.
    pub foreign_origin: Option<String>,
    account_id: Option<String>,
    url: OnceCell<String>,
}

pub struct Attributes(pub HashMap<QueueAttributeName, String>);

pub struct Redrive {
    /// The ARN of the dead-letter queue.
    pub target: String,
    pub attempts: u64,
}

pub fn is_aws(host: &str) -> bool {
    AWS_DOMAINS.iter().any(|domain| host.ends_with(domain))
}

impl Queue {
    pub fn parse(text: &str) -> Result<Self> {
        let queue = match (text.split(':').collect::<Vec<_>>().as_slice(), Url::parse(text)) {
            (["arn", _, "sqs", region, account, name], _) => {
                Self { region: Some(region.to_string()), account_id: Some(account.to_string()), ..Self::named(name) }
            }
            (["http" | "https", ..], Ok(url)) => Self::at(&url),
            _ => Self::named(text),
        };
        let stem = queue.name.strip_suffix(".fifo").unwrap_or(&queue.name);
        if stem.is_empty()
            || queue.name.len() > 80
            || !stem.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        {
            return Err(ErrorKind::InvalidSource.because(format!(
                "{text:?} is not an SQS queue's URL, ARN or name; a name has up to 80 letters, digits, '-' and '_', and may end in .fifo"
            )));
        }
        Ok(queue)
    }

    fn named(name: &str) -> Self {
        Self { name: name.into(), region: None, foreign_origin: None, account_id: None, url: OnceCell::new() }
    }

    fn at(url: &Url) -> Self {
        let host = url.host_str().unwrap_or_default();
        let on_aws = is_aws(host);
        let labels: Vec<_> = host.split('.').collect();
        let region = labels.windows(2).find_map(|pair| match pair {
            ["sqs" | "sqs-fips", region] | [region, "queue"] if on_aws => Some(region.to_string()),
            _ => None,
        });
        let mut path = url.path().trim_matches('/').rsplit('/');
        let name = path.next().unwrap_or_default();
        Self {
            region,
            foreign_origin: (!on_aws).then(|| url.origin().ascii_serialization()),
            account_id: path.next().map(Into::into),
            url: OnceCell::new_with(Some(url.as_str().trim_end_matches('/').into())),
            ..Self::named(name)
        }
    }

    /// Another queue in the same account.
    pub fn sibling(&self, name: &str) -> Result<Self> {
        Ok(Self { account_id: self.account_id.clone(), ..Self::parse(name)? })
    }

    /// The account in its URL, once that is known.
    pub fn owner(&self) -> Option<&str> {
        self.url.get()?.rsplit('/').nth(1)
    }

    pub async fn url(&self, account: &Account) -> Result<&str> {
        let look_up = || async {
            let request = account
                .sqs()
                .await
                .get_queue_url()
                .queue_name(&self.name)
                .set_queue_owner_aws_account_id(self.account_id.clone());
            let found = Box::pin(request.send())
                .await
                .map_err(|error| account.explain(error, "sqs:GetQueueUrl", &self.name))?;
            found.queue_url.ok_or_else(|| {
                ErrorKind::BadReply.because(format!("{} gave no URL for queue {}", account.name, self.name))
            })
        };
        self.url.get_or_try_init(look_up).await.map(String::as_str)
    }

    pub async fn attributes(&self, account: &Account, names: &[QueueAttributeName]) -> Result<Attributes> {
        let request = account
            .sqs()
            .await
            .get_queue_attributes()
            .queue_url(self.url(account).await?)
            .set_attribute_names(Some(names.into()));
        let reply = Box::pin(request.send())
            .await
            .map_err(|error| account.explain(error, "sqs:GetQueueAttributes", &self.name))?;
        Ok(Attributes(reply.attributes.unwrap_or_default()))
    }

    pub async fn set(&self, account: &Account, name: QueueAttributeName, value: &str) -> Result<()> {
        let request =
            account.sqs().await.set_queue_attributes().queue_url(self.url(account).await?).attributes(name, value);
        request.send().await.map(drop).map_err(|error| account.explain(error, "sqs:SetQueueAttributes", &self.name))
    }

    /// Returns all the attributes of the new queue.
    pub async fn create(&self, account: &Account, attributes: Attributes) -> Result<Attributes> {
        let request = account.sqs().await.create_queue().queue_name(&self.name).set_attributes(Some(attributes.0));
        request.send().await.map_err(|error| account.explain(error, "sqs:CreateQueue", &self.name))?;
        for _ in 0..MAX_READS_AFTER_CREATION {
            sleep(CREATION_DELAY).await;
            match self.attributes(account, &[QueueAttributeName::All]).await {
                Err(error) if error.kind == ErrorKind::QueueNotFound => {}
                result => return result,
            }
        }
        Err(ErrorKind::QueueNotFound.because(format!(
            "queue {} is not found after sqs:CreateQueue; if it belongs in another account, set source.sqs.roleARN to a role there",
            self.name
        )))
    }
}

impl Attributes {
    pub fn text(&self, name: &QueueAttributeName) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|text| !text.is_empty())
    }

    pub fn number(&self, name: &QueueAttributeName) -> Option<u64> {
        self.text(name)?.parse().ok()
    }

    pub fn require_arn(&self, queue: &Queue) -> Result<&str> {
        let arn = self.text(&QueueAttributeName::QueueArn);
        arn.ok_or_else(|| ErrorKind::BadReply.because(format!("SQS gave no ARN for queue {}", queue.name)))
    }

    pub fn redrive(&self) -> Option<Redrive> {
        let policy: Value = serde_json::from_str(self.text(&QueueAttributeName::RedrivePolicy)?).ok()?;
        // The count comes back as a number or as a string.
        let attempts = match &policy["maxReceiveCount"] {
            Value::Null => DEFAULT_MAX_RECEIVE_COUNT,
            count => count.as_u64().or_else(|| count.as_str()?.parse().ok())?,
        };
        Some(Redrive { target: policy["deadLetterTargetArn"].as_str()?.into(), attempts })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_is_a_url_an_arn_or_a_name() {
        for (text, name, region, origin) in [
            ("https://sqs.eu-west-1.amazonaws.com/123456789012/orders/", "orders", Some("eu-west-1"), None),
            ("https://eu-west-1.queue.amazonaws.com/123456789012/orders", "orders", Some("eu-west-1"), None),
            ("https://sqs.eusc-de-east-1.amazonaws.eu/123456789012/orders", "orders", Some("eusc-de-east-1"), None),
            ("https://sqs.cn-north-1.api.amazonwebservices.com.cn/1/orders", "orders", Some("cn-north-1"), None),
            ("arn:aws:sqs:us-east-2:123456789012:orders.fifo", "orders.fifo", Some("us-east-2"), None),
            ("http://127.0.0.1:4566/000000000000/orders", "orders", None, Some("http://127.0.0.1:4566")),
            ("orders", "orders", None, None),
        ] {
            let queue = Queue::parse(text).unwrap();
            assert_eq!(
                (queue.name.as_str(), queue.region.as_deref(), queue.foreign_origin.as_deref()),
                (name, region, origin)
            );
        }
    }

    #[test]
    fn what_is_none_of_them_is_not_taken_for_a_name() {
        for text in [
            "sqs.eu-west-1.amazonaws.com/1/orders",
            "arn:aws:sns:us-east-2:1:orders",
            "https://sqs.eu-west-1.amazonaws.com/",
            "a.b",
        ] {
            assert!(Queue::parse(text).is_err(), "{text}");
        }
    }
}
