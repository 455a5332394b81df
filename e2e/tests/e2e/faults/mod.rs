//! The fault matrix of docs/guarantees.md. Each row shows a recovery and a signal, and counts effects.
//!
//! Rows that can share their pods run one after another in one test.

mod api_server;
mod brokers;
mod kubernetes;
mod operator;
mod outages;
mod rig;
mod webhook;
mod worker;

use workerpool_e2e::servers::{Kafka, RabbitMq, Sqs};

use self::brokers::Subject;
use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    use webhook::the_webhook_says_yes_only_to_what_the_broker_holds;
    let mut cases = matrix::<RabbitMq>();
    cases.push(case!(the_webhook_says_yes_only_to_what_the_broker_holds));
    cases.extend(api_server::cases());
    cases.extend(matrix::<Sqs>().into_iter().chain(matrix::<Kafka>()).map(Case::slow));
    cases
}

fn matrix<B: Subject>() -> Vec<Case> {
    use {kubernetes::*, operator::*, outages::*, worker::*};
    vec![
        case!(work_goes_on_without_the_api_server, B),
        case!(a_broker_outage_loses_and_repeats_nothing, B),
        case!(crashes_and_bad_messages_repeat_no_effect, B),
        case!(without_the_inbox_duplicates_take_effect, B),
        case!(pods_that_are_taken_away_finish_their_jobs, B),
        case!(a_killed_operator_takes_up_where_it_was, B),
    ]
}
