//! End-to-end tests: the real operator against a real API server and real brokers.

mod alerts;
mod aws_identity;
mod bed;
mod breaker;
mod budgets;
mod ceiling;
mod celery;
mod conformance;
mod dead_letters;
mod dependency;
mod faults;
mod gitops;
mod harness;
mod import;
mod install;
mod intake;
mod kafka;
mod leaders;
mod monitoring;
mod namespaces;
mod neighbours;
mod outages;
mod policies;
mod prometheus;
mod rabbitmq;
mod rabbitmq_login;
mod rabbitmq_writes;
mod reader;
mod redis;
mod redrive;
mod restarts;
mod rollouts;
mod scaling;
mod schema;
mod settings;
mod sharing;
mod spare;
mod sqs_signals;
mod stateful_set;
mod status;
mod template;
mod throttling;
mod timeouts;
mod vhosts;

fn main() -> anyhow::Result<std::process::ExitCode> {
    // Tests start in this order, so the longest come first.
    let topics = [
        faults::cases(),
        scaling::cases(),
        outages::cases(),
        celery::cases(),
        redis::cases(),
        monitoring::cases(),
        aws_identity::cases(),
        budgets::cases(),
        ceiling::cases(),
        rollouts::cases(),
        dependency::cases(),
        breaker::cases(),
        conformance::cases(),
        kafka::cases(),
        neighbours::cases(),
        prometheus::cases(),
        rabbitmq::cases(),
        rabbitmq_login::cases(),
        rabbitmq_writes::cases(),
        spare::cases(),
        sqs_signals::cases(),
        stateful_set::cases(),
        leaders::cases(),
        namespaces::cases(),
        install::cases(),
        restarts::cases(),
        sharing::cases(),
        settings::cases(),
        gitops::cases(),
        timeouts::cases(),
        throttling::cases(),
        template::cases(),
        policies::cases(),
        alerts::cases(),
        status::cases(),
        import::cases(),
        vhosts::cases(),
        schema::cases(),
        dead_letters::cases(),
        redrive::cases(),
        intake::cases(),
        bed::cases(),
    ];
    harness::run(topics.into_iter().flatten().collect())
}
