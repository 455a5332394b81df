//! Whether a queue's access policy lets a topic send to it, and the statement that would.

use serde_json::{Value, json};

use super::get_region;
use crate::broker::{ErrorKind, Result};

const GLOBAL_PRINCIPAL: &str = "sns.amazonaws.com";
/// Every region of the `aws` partition that is newer than these is an opt-in region.
const DEFAULT_REGIONS: [&str; 17] = [
    "ap-northeast-1",
    "ap-northeast-2",
    "ap-northeast-3",
    "ap-south-1",
    "ap-southeast-1",
    "ap-southeast-2",
    "ca-central-1",
    "eu-central-1",
    "eu-north-1",
    "eu-west-1",
    "eu-west-2",
    "eu-west-3",
    "sa-east-1",
    "us-east-1",
    "us-east-2",
    "us-west-1",
    "us-west-2",
];

/// SNS calling `sqs:SendMessage`.
pub struct Delivery<'a> {
    pub topic_arn: &'a str,
    pub queue_arn: &'a str,
}

impl Delivery<'_> {
    /// `policy` with a statement added for the topic. `None` if it allows the topic already.
    pub fn merge_statement(&self, policy: Option<&str>) -> Result<Option<String>> {
        let policy = policy.map_or(Ok(json!({"Version": "2012-10-17"})), serde_json::from_str);
        let mut policy = policy.ok().filter(Value::is_object).ok_or_else(|| {
            ErrorKind::BadReply
                .because("the queue's access policy is not a JSON object, so it is left alone; correct it")
        })?;
        let mut statements = as_list(&policy["Statement"]).to_vec();
        let has_effect = |effect: &str| {
            statements.iter().any(|statement| statement["Effect"] == effect && self.is_covered_by(statement))
        };
        if has_effect("Deny") {
            return Err(ErrorKind::AccessDenied.because(format!(
                "a Deny statement in the access policy of {} covers {}; exempt that aws:SourceArn from it",
                self.queue_arn, self.topic_arn
            )));
        }
        if has_effect("Allow") {
            return Ok(None);
        }
        let is_free = |sid: &String| statements.iter().all(|statement| statement["Sid"] != *sid);
        let sid = (1..).map(|number| format!("WorkerPoolSubscription{number}")).find(is_free);
        let mut principals = vec![GLOBAL_PRINCIPAL.to_owned()];
        principals.extend(self.list_regional_principals());
        principals.dedup();
        statements.push(json!({
            "Sid": sid,
            "Effect": "Allow",
            "Principal": {"Service": if principals.len() == 1 { json!(GLOBAL_PRINCIPAL) } else { json!(principals) }},
            "Action": "sqs:SendMessage",
            "Resource": self.queue_arn,
            "Condition": {"ArnEquals": {"aws:SourceArn": self.topic_arn}},
        }));
        policy["Statement"] = statements.into();
        Ok(Some(policy.to_string()))
    }

    /// Those of opt-in regions, the queue's first.
    fn list_regional_principals(&self) -> impl Iterator<Item = String> {
        let arns = [self.queue_arn, self.topic_arn].into_iter().filter(|arn| arn.starts_with("arn:aws:"));
        let regions = arns.map(get_region).filter(|region| !DEFAULT_REGIONS.contains(region));
        regions.map(|region| format!("sns.{region}.amazonaws.com"))
    }

    /// Across regions, SNS sends as the first regional principal if there is one.
    fn is_sent_as(&self, principal: &str) -> bool {
        let regional = self.list_regional_principals().next();
        let is_global = regional.is_none() || get_region(self.topic_arn) == get_region(self.queue_arn);
        regional.as_deref() == Some(principal) || (is_global && principal == GLOBAL_PRINCIPAL)
    }

    /// False where that cannot be told, as with `NotResource` or an unknown condition key.
    fn is_covered_by(&self, statement: &Value) -> bool {
        let principal = &statement["Principal"];
        let is_anyone = list_strings(principal).chain(list_strings(&principal["AWS"])).any(|name| name == "*");
        let has_no_resource = statement["Resource"].is_null() && statement["NotResource"].is_null();
        let mut conditions = statement["Condition"].as_object().into_iter().flatten();
        (is_anyone || list_strings(&principal["Service"]).any(|name| self.is_sent_as(name)))
            && list_strings(&statement["Action"]).any(|action| matches_glob(&action.to_lowercase(), "sqs:sendmessage"))
            && (has_no_resource || list_strings(&statement["Resource"]).any(|arn| matches_glob(arn, self.queue_arn)))
            && conditions.all(|(operator, keys)| {
                let mut keys = keys.as_object().into_iter().flatten();
                keys.all(|(key, values)| self.evaluate_condition(operator, key, values) == Some(true))
            })
    }

    fn evaluate_condition(&self, operator: &str, key: &str, values: &Value) -> Option<bool> {
        let actual = match key.to_lowercase().as_str() {
            "aws:sourcearn" => self.topic_arn,
            "aws:sourceaccount" | "aws:sourceowner" => self.topic_arn.split(':').nth(4)?,
            "aws:securetransport" | "aws:principalisawsservice" => "true",
            _ => return None,
        };
        let is_equal = as_list(values).iter().any(|value| value == actual || (value == true && actual == "true"));
        let is_like = list_strings(values).any(|pattern| matches_glob(pattern, actual));
        match operator
            .trim_start_matches("ForAnyValue:")
            .trim_start_matches("ForAllValues:")
            .trim_end_matches("IfExists")
        {
            "StringEquals" | "Bool" => Some(is_equal),
            "StringNotEquals" => Some(!is_equal),
            "ArnEquals" | "ArnLike" | "StringLike" => Some(is_like),
            "ArnNotEquals" | "ArnNotLike" | "StringNotLike" => Some(!is_like),
            _ => None,
        }
    }
}

/// In a policy, a list of one may be written without its brackets.
fn as_list(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(values) => values,
        value => std::slice::from_ref(value),
    }
}

fn list_strings(value: &Value) -> impl Iterator<Item = &str> {
    as_list(value).iter().filter_map(Value::as_str)
}

fn matches_glob(pattern: &str, text: &str) -> bool {
    let pattern = fancy_regex::escape(pattern).replace(r"\*", ".*").replace(r"\?", ".");
    fancy_regex::Regex::new(&format!("^{pattern}$")).is_ok_and(|regex| regex.is_match(text).unwrap_or(false))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOPIC: &str = "arn:aws:sns:eu-west-1:1:events";
    const QUEUE: &str = "arn:aws:sqs:eu-west-1:1:q";

    fn merge_policy(topic_arn: &str, queue_arn: &str, policy: &Value) -> Result<Option<Value>> {
        let merged = Delivery { topic_arn, queue_arn }.merge_statement(Some(&policy.to_string()))?;
        Ok(merged.map(|policy| serde_json::from_str(&policy).unwrap()))
    }

    #[test]
    fn one_statement_a_topic_joins_those_that_are_there() {
        let tls_only = json!({"Bool": {"aws:SecureTransport": false}});
        let existing =
            json!({"Sid": "Tls", "Effect": "Deny", "Principal": "*", "Action": "sqs:*", "Condition": tls_only});
        let once = merge_policy(TOPIC, QUEUE, &json!({"Id": "kept", "Statement": existing})).unwrap().unwrap();
        assert_eq!((&once["Id"], &once["Statement"][0]), (&json!("kept"), &existing));
        assert_eq!(merge_policy(TOPIC, QUEUE, &once), Ok(None));
        let twice = merge_policy("arn:aws:sns:eu-west-1:1:other", QUEUE, &once).unwrap().unwrap();
        let sids: Vec<_> = as_list(&twice["Statement"]).iter().map(|statement| &statement["Sid"]).collect();
        assert_eq!(sids, ["Tls", "WorkerPoolSubscription1", "WorkerPoolSubscription2"]);
    }

    #[test]
    fn a_statement_applies_only_if_all_its_conditions_hold() {
        for (condition, applies) in [
            (json!(null), true),
            (json!({"ArnLike": {"aws:SourceArn": [TOPIC]}}), true),
            (
                json!({"ArnLike": {"AWS:SourceArn": "arn:aws:sns:*:1:*"}, "StringEquals": {"aws:SourceAccount": "1"}}),
                true,
            ),
            (json!({"ArnNotEquals": {"aws:SourceArn": "arn:aws:sns:eu-west-1:1:other"}}), true),
            (json!({"ArnLike": {"aws:SourceArn": TOPIC}, "StringEquals": {"aws:SourceAccount": "2"}}), false),
            (json!({"ArnLike": {"aws:SourceArn": TOPIC}, "StringEquals": {"aws:SourceVpce": "vpce-1"}}), false),
        ] {
            let merge = |effect: &str| {
                let statement = json!({"Effect": effect, "Principal": {"AWS": "*"}, "Action": ["SQS:Send*"], "Condition": condition});
                merge_policy(TOPIC, QUEUE, &json!({"Statement": [statement]}))
            };
            assert_eq!((merge("Allow") == Ok(None), merge("Deny").is_err()), (applies, applies), "{condition}");
        }
    }

    #[test]
    fn an_opt_in_region_adds_its_principal() {
        let global =
            json!({"Effect": "Allow", "Principal": {"Service": GLOBAL_PRINCIPAL}, "Action": "sqs:SendMessage"});
        for (topic_region, queue_region, expected) in [
            ("us-east-1", "eu-west-1", None),
            ("af-south-1", "af-south-1", None),
            ("af-south-1", "eu-west-1", Some("sns.af-south-1.amazonaws.com")),
            ("eu-west-1", "ap-east-1", Some("sns.ap-east-1.amazonaws.com")),
            ("af-south-1", "ap-east-1", Some("sns.ap-east-1.amazonaws.com")),
        ] {
            let (topic, queue) = (TOPIC.replace("eu-west-1", topic_region), QUEUE.replace("eu-west-1", queue_region));
            let merged = merge_policy(&topic, &queue, &json!({"Statement": global})).unwrap();
            let added = merged.as_ref().and_then(|policy| policy["Statement"][1]["Principal"]["Service"][1].as_str());
            assert_eq!(added, expected, "from {topic_region} to {queue_region}");
            assert!(merged.is_none_or(|policy| merge_policy(&topic, &queue, &policy) == Ok(None)));
        }
    }
}
