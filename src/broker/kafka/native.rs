//! The calls of librdkafka that the rdkafka crate does not wrap. All of the brokers' `unsafe` is here.
//!
//! Each blocks until its deadline at most. librdkafka copies the arguments of a request, and a reply's
//! parts live as long as its event, so they are copied out before that is dropped.

use std::{
    collections::HashMap,
    ffi::{CStr, CString, c_char},
    ptr, slice,
    time::{Duration, Instant},
};

use rdkafka::{
    TopicPartitionList, bindings::*, client::NativeClient, error::RDKafkaErrorCode as Code, message::BorrowedMessage,
};

use super::group::GroupDescription;
use crate::broker::support::CALL_DEADLINE;

/// librdkafka 2.16 aborts the process if a call to a group's coordinator times out and the coordinator
/// is found afterwards (confluentinc/librdkafka#4605). Such calls get the longest timeout that it allows.
/// We stop waiting at the usual deadline, and the client must then be closed before that timeout comes.
const COORDINATOR_TIMEOUT: Duration = Duration::from_secs(3600);

/// Committed offsets, by topic and partition.
pub type Commits = HashMap<(String, i32), i64>;

/// Header names and values, in order.
pub type Headers = Vec<(String, Option<Vec<u8>>)>;

/// The committed offsets of each group, all asked for at once.
pub fn committed(client: &NativeClient, groups: &[(&str, TopicPartitionList)]) -> Vec<Result<Commits, Code>> {
    let ask = |(group, partitions): &(&str, TopicPartitionList)| {
        let (group, call) = (c_string(group)?, Call::new(client, COORDINATOR_TIMEOUT));
        // SAFETY: every pointer is live for the call, and the request is destroyed once.
        unsafe {
            let mut request = rd_kafka_ListConsumerGroupOffsets_new(group.as_ptr(), partitions.ptr());
            rd_kafka_ListConsumerGroupOffsets(client.ptr(), &mut request, 1, call.options, call.queue);
            rd_kafka_ListConsumerGroupOffsets_destroy(request);
        }
        Ok(call)
    };
    let calls: Vec<Result<Call, Code>> = groups.iter().map(ask).collect();
    let answer = |call: Result<Call, Code>| {
        let reply = call?.reply()?;
        // SAFETY: the event answers this kind of request, and outlives what is borrowed from it.
        unsafe {
            let result = rd_kafka_event_ListConsumerGroupOffsets_result(reply.0);
            offsets_in(array(|count| rd_kafka_ListConsumerGroupOffsets_result_groups(result, count)))
        }
    };
    calls.into_iter().map(answer).collect()
}

/// Sets the offsets of a group that has no members.
pub fn commit(client: &NativeClient, group: &str, offsets: &TopicPartitionList) -> Result<(), Code> {
    let (group, call) = (c_string(group)?, Call::new(client, COORDINATOR_TIMEOUT));
    // SAFETY: as in `committed`.
    unsafe {
        let mut request = rd_kafka_AlterConsumerGroupOffsets_new(group.as_ptr(), offsets.ptr());
        rd_kafka_AlterConsumerGroupOffsets(client.ptr(), &mut request, 1, call.options, call.queue);
        rd_kafka_AlterConsumerGroupOffsets_destroy(request);
        let reply = call.reply()?;
        let result = rd_kafka_event_AlterConsumerGroupOffsets_result(reply.0);
        offsets_in(array(|count| rd_kafka_AlterConsumerGroupOffsets_result_groups(result, count))).map(drop)
    }
}

/// The description of each group, all requested at once.
pub fn describe_groups(client: &NativeClient, groups: &[&str]) -> Vec<Result<GroupDescription, Code>> {
    let send_request = |group: &&str| {
        let (group, call) = (c_string(group)?, Call::new(client, COORDINATOR_TIMEOUT));
        // SAFETY: every pointer is live for the call.
        unsafe { rd_kafka_DescribeConsumerGroups(client.ptr(), &mut group.as_ptr(), 1, call.options, call.queue) };
        Ok(call)
    };
    let calls: Vec<Result<Call, Code>> = groups.iter().map(send_request).collect();
    let read_reply = |call: Result<Call, Code>| {
        let reply = call?.reply()?;
        // SAFETY: as in `committed`.
        unsafe {
            let result = rd_kafka_event_DescribeConsumerGroups_result(reply.0);
            let groups = array(|count| rd_kafka_DescribeConsumerGroups_result_groups(result, count));
            let group = *groups.first().ok_or(Code::BadMessage)?;
            check(rd_kafka_error_code(rd_kafka_ConsumerGroupDescription_error(group)))?;
            let assignor = rd_kafka_ConsumerGroupDescription_partition_assignor(group);
            // DescribeGroups reports a group of any other type, such as a streams group, as dead.
            let is_dead = rd_kafka_ConsumerGroupDescription_state(group)
                == rd_kafka_consumer_group_state_t::RD_KAFKA_CONSUMER_GROUP_STATE_DEAD;
            let is_classic = rd_kafka_ConsumerGroupDescription_type(group)
                == rd_kafka_consumer_group_type_t::RD_KAFKA_CONSUMER_GROUP_TYPE_CLASSIC;
            Ok(GroupDescription {
                has_members: rd_kafka_ConsumerGroupDescription_member_count(group) > 0,
                is_classic: is_classic && !is_dead,
                assignor: (!assignor.is_null()).then(|| text(assignor)).filter(|name| !name.is_empty()),
            })
        }
    };
    calls.into_iter().map(read_reply).collect()
}

/// The rdkafka crate panics on a name that is not UTF-8. Its invalid bytes become U+FFFD, as in the Java client.
pub fn read_headers(record: &BorrowedMessage) -> Headers {
    let (mut native_headers, mut headers) = (ptr::null_mut(), Headers::new());
    let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
    // SAFETY: the headers belong to `record`, and each output is read only after a successful call.
    unsafe {
        if check(rd_kafka_message_headers(record.ptr(), &mut native_headers)).is_err() {
            return headers;
        }
        while check(rd_kafka_header_get_all(native_headers, headers.len(), &mut name, &mut value, &mut size)).is_ok() {
            let bytes = (!value.is_null()).then(|| slice::from_raw_parts(value.cast::<u8>(), size).to_vec());
            headers.push((text(name), bytes));
        }
    }
    headers
}

/// Changes one setting of a topic. The crate's `alter_configs` would reset all the others.
pub fn set_topic_config(client: &NativeClient, topic: &str, name: &str, value: &str) -> Result<(), Code> {
    let (topic, name, value, call) =
        (c_string(topic)?, c_string(name)?, c_string(value)?, Call::new(client, CALL_DEADLINE));
    // SAFETY: as in `committed`. Adding the setting fails only for a null name or value.
    unsafe {
        let mut resource =
            rd_kafka_ConfigResource_new(rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC, topic.as_ptr());
        let set = rd_kafka_AlterConfigOpType_t::RD_KAFKA_ALTER_CONFIG_OP_TYPE_SET;
        rd_kafka_ConfigResource_add_incremental_config(resource, name.as_ptr(), set, value.as_ptr());
        rd_kafka_IncrementalAlterConfigs(client.ptr(), &mut resource, 1, call.options, call.queue);
        rd_kafka_ConfigResource_destroy(resource);
        let reply = call.reply()?;
        let result = rd_kafka_event_IncrementalAlterConfigs_result(reply.0);
        let resources = array(|count| rd_kafka_IncrementalAlterConfigs_result_resources(result, count));
        check(rd_kafka_ConfigResource_error(*resources.first().ok_or(Code::BadMessage)?))
    }
}

/// One request's options, and the queue that its reply comes to.
struct Call {
    options: *mut rd_kafka_AdminOptions_t,
    queue: *mut rd_kafka_queue_t,
    deadline: Instant,
}

struct Reply(*mut rd_kafka_event_t);

impl Call {
    fn new(client: &NativeClient, timeout: Duration) -> Self {
        let mut complaint = [0; 128];
        // SAFETY: the client is live, and no `Call` outlives the function that borrowed it.
        unsafe {
            let options = rd_kafka_AdminOptions_new(client.ptr(), rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
            let millis = timeout.as_millis() as i32;
            rd_kafka_AdminOptions_set_request_timeout(options, millis, complaint.as_mut_ptr(), complaint.len());
            Self { options, queue: rd_kafka_queue_new(client.ptr()), deadline: Instant::now() + CALL_DEADLINE }
        }
    }

    fn reply(self) -> Result<Reply, Code> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        // SAFETY: the queue is live, and `Reply` takes the event over.
        unsafe {
            let event = rd_kafka_queue_poll(self.queue, left.as_millis() as i32);
            if event.is_null() {
                return Err(Code::OperationTimedOut);
            }
            let reply = Reply(event);
            check(rd_kafka_event_error(event)).map(|()| reply)
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        // SAFETY: both are ours alone. librdkafka discards a reply to a queue that is gone.
        unsafe {
            rd_kafka_AdminOptions_destroy(self.options);
            rd_kafka_queue_destroy(self.queue);
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        // SAFETY: the event is ours alone.
        unsafe { rd_kafka_event_destroy(self.0) }
    }
}

/// The results must belong to a live event.
unsafe fn offsets_in(groups: &[*const rd_kafka_group_result_t]) -> Result<Commits, Code> {
    let group = *groups.first().ok_or(Code::BadMessage)?;
    let mut commits = Commits::new();
    // SAFETY: the caller's promise. The code of a null error is "no error".
    unsafe {
        check(rd_kafka_error_code(rd_kafka_group_result_error(group)))?;
        let list = rd_kafka_group_result_partitions(group).as_ref().ok_or(Code::BadMessage)?;
        let elements = array(|count| {
            *count = list.cnt.try_into().unwrap_or(0);
            list.elems
        });
        for element in elements {
            check(element.err)?;
            if element.offset >= 0 {
                commits.insert((text(element.topic), element.partition), element.offset);
            }
        }
    }
    Ok(commits)
}

/// `get` must return null, or as many elements as it counts, which stay live for `'a`.
unsafe fn array<'a, T>(get: impl FnOnce(&mut usize) -> *mut T) -> &'a [T] {
    let mut count = 0;
    let first = get(&mut count);
    // SAFETY: the caller's promise.
    if first.is_null() { &[] } else { unsafe { slice::from_raw_parts(first, count) } }
}

/// `pointer` must be a live C string.
unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

fn c_string(text: &str) -> Result<CString, Code> {
    CString::new(text).map_err(|_| Code::InvalidArgument)
}

fn check(error: rd_kafka_resp_err_t) -> Result<(), Code> {
    match error.into() {
        Code::NoError => Ok(()),
        code => Err(code),
    }
}
