//! What is known of a consumer group's protocol and assignor, from successive descriptions. Pure.

/// One reply to ConsumerGroupDescribe or DescribeGroups.
#[derive(Clone, Debug, Default)]
pub struct GroupDescription {
    pub has_members: bool,
    pub is_classic: bool,
    /// A classic group names it only while it is stable.
    pub assignor: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GroupState {
    pub has_members: bool,
    /// While the group is empty, each offset expires by the age of its commit. In a classic group it expires by
    /// the time since the last member left.
    pub expires_by_commit_age: bool,
    /// The assignor balances the partitions of all topics together. `range` assigns each topic separately,
    /// starting from the same consumer.
    pub balances_across_topics: bool,
    is_assignor_known: bool,
}

impl GroupState {
    /// For a group that could never be described: no assumption that would remove a pod.
    pub const UNKNOWN: Self = Self {
        has_members: false,
        expires_by_commit_age: true,
        balances_across_topics: true,
        is_assignor_known: false,
    };

    /// `description` is `None` if the request failed.
    pub fn apply_description(self, description: Option<GroupDescription>) -> Self {
        let Some(GroupDescription { has_members, is_classic, assignor }) = description else {
            return Self { has_members: false, ..self };
        };
        // An empty KIP-848 group names the server's default assignor, not the one that its members request.
        let balances_across_topics = match assignor.as_deref() {
            Some(name) if has_members || !self.is_assignor_known => name != "range",
            _ if self.is_assignor_known => self.balances_across_topics,
            // Most clients default to range. The first pod to join shows the actual assignor.
            _ => has_members,
        };
        let is_assignor_known = self.is_assignor_known || (has_members && assignor.is_some());
        Self { has_members, expires_by_commit_age: !is_classic, balances_across_topics, is_assignor_known }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe_group(has_members: bool, is_classic: bool, assignor: Option<&str>) -> Option<GroupDescription> {
        Some(GroupDescription { has_members, is_classic, assignor: assignor.map(Into::into) })
    }

    #[test]
    fn the_assignor_is_remembered_while_the_group_does_not_name_it() {
        let stable = |assignor| describe_group(true, true, Some(assignor));
        let (empty, rebalancing) = (describe_group(false, true, None), describe_group(true, true, None));
        let empty_kip_848 = describe_group(false, false, Some("uniform"));
        for (case, descriptions, expected) in [
            ("never described", vec![None], true),
            ("never had members", vec![empty.clone()], false),
            ("first seen in a rebalance", vec![rebalancing.clone()], true),
            ("range, then a rebalance", vec![stable("range"), rebalancing], false),
            ("sticky, then scaled to zero", vec![stable("cooperative-sticky"), empty], true),
            ("round robin, then an outage", vec![stable("roundrobin"), None], true),
            ("the assignor changes", vec![stable("sticky"), stable("range")], false),
            ("the server's default", vec![empty_kip_848.clone()], true),
            ("the server's range, then empty", vec![describe_group(true, false, Some("range")), empty_kip_848], false),
        ] {
            let state = descriptions.into_iter().fold(GroupState::UNKNOWN, GroupState::apply_description);
            assert_eq!(state.balances_across_topics, expected, "{case}");
        }
    }

    #[test]
    fn a_failed_description_keeps_the_protocol_and_claims_no_members() {
        for is_classic in [true, false] {
            let state = GroupState::UNKNOWN.apply_description(describe_group(true, is_classic, None));
            let state = state.apply_description(None);
            assert_eq!((state.expires_by_commit_age, state.has_members), (!is_classic, false));
        }
    }
}
