//! Finds the inputs of recording rules. A rule writes fresh samples however stale its inputs are.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;

use super::selectors::{Selector, find_selectors};
use crate::broker::Result;

const MAX_RULE_DEPTH: usize = 4;
const MAX_SELECTORS: usize = 64;

/// The reply of `/api/v1/rules`.
#[derive(Default, Deserialize)]
pub struct RulesReply {
    data: RuleGroups,
}

#[derive(Default, Deserialize)]
struct RuleGroups {
    groups: Vec<RuleGroup>,
}

#[derive(Deserialize)]
struct RuleGroup {
    rules: Vec<Rule>,
}

#[derive(Deserialize)]
struct Rule {
    r#type: String,
    name: String,
    query: String,
    labels: Option<HashMap<String, String>>,
}

impl Rule {
    /// Rules may share a name, and differ in the labels that they add.
    fn is_read_by(&self, selector: &Selector) -> bool {
        let mut matchers = selector.series.matchers.matchers.iter();
        let get_label = |name: &str| self.labels.as_ref()?.get(name);
        self.r#type == "recording"
            && selector.metric_name() == Some(&self.name)
            && matchers.all(|matcher| get_label(&matcher.name).is_none_or(|value| matcher.is_match(value)))
    }
}

/// `selectors`, followed by those of the rules behind them. `fetch_rules` gets metric names to filter by.
pub async fn add_rule_inputs<F: Future<Output = Result<RulesReply>>>(
    mut selectors: Vec<Selector>,
    fetch_rules: impl Fn(BTreeSet<String>) -> F,
) -> Result<Vec<Selector>> {
    let mut expanded_count = 0;
    for _ in 0..MAX_RULE_DEPTH {
        let unexpanded = selectors[expanded_count..].to_vec();
        expanded_count = selectors.len();
        let names: BTreeSet<_> = unexpanded.iter().filter_map(Selector::metric_name).map(String::from).collect();
        if names.is_empty() {
            break;
        }
        for rule in fetch_rules(names).await?.data.groups.iter().flat_map(|group| &group.rules) {
            let Some(reader) = unexpanded.iter().find(|selector| rule.is_read_by(selector)) else { continue };
            for input in find_selectors(&rule.query) {
                let input = Selector { offset: input.offset.saturating_add(reader.offset), ..input };
                if selectors.len() < MAX_SELECTORS && !selectors.contains(&input) {
                    selectors.push(input);
                }
            }
        }
    }
    Ok(selectors)
}
