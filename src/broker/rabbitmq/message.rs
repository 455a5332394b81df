//! The headers of a dead letter, and of its copy.

use lapin::{
    message::Delivery,
    types::{AMQPValue, FieldTable},
};

use super::queue::Queue;

/// The deliveries before the last, where the worker counts them.
pub const WORKERS_COUNT: &str = "workerpool-attempts";
const REDRIVES: &str = "workerpool-redrives";
/// A binding can match only a fixed value, and so not the count.
pub const REDRIVEN: &str = "workerpool-redriven";
/// A copy gets fresh attempts, and CC would send it to other queues too.
const NOT_COPIED: [&str; 4] = ["x-delivery-count", "x-acquired-count", WORKERS_COUNT, "CC"];

pub fn header<'a>(delivery: &'a Delivery, name: &str) -> Option<&'a AMQPValue> {
    delivery.properties.headers().as_ref()?.inner().get(name)
}

/// The latest first.
pub fn deaths(delivery: &Delivery) -> impl Iterator<Item = &FieldTable> {
    let deaths = header(delivery, "x-death").and_then(AMQPValue::as_array);
    deaths.into_iter().flat_map(|deaths| deaths.as_slice()).filter_map(AMQPValue::as_field_table)
}

pub fn text(table: &FieldTable, key: &str) -> Option<String> {
    Some(table.inner().get(key)?.as_long_string()?.to_string())
}

pub fn first_routing_key(death: &FieldTable) -> Option<String> {
    Some(death.inner().get("routing-keys")?.as_array()?.as_slice().first()?.as_long_string()?.to_string())
}

pub fn headers_of_copy(delivery: &Delivery, blind_copy_to: Option<&Queue>) -> FieldTable {
    let mut headers = delivery.properties.headers().as_ref().map(|table| table.inner().clone()).unwrap_or_default();
    headers.retain(|name, _| !NOT_COPIED.contains(&name.as_str()));
    let redrives = header(delivery, REDRIVES).and_then(AMQPValue::as_long_long_int).unwrap_or(0);
    headers.insert(REDRIVES.into(), AMQPValue::LongLongInt(redrives.saturating_add(1)));
    headers.insert(REDRIVEN.into(), AMQPValue::Boolean(true));
    if let Some(queue) = blind_copy_to {
        headers.insert(
            "BCC".into(),
            AMQPValue::FieldArray(vec![AMQPValue::LongString(queue.name.as_str().into())].into()),
        );
    }
    headers.into()
}
