//! What a member with a `group.instance.id` needs beyond librdkafka: a way to leave, and checks of its return.

use std::collections::HashSet;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use catchment_broker::Result;
use catchment_record::Topic;
use rdkafka::consumer::Consumer;

use crate::consumer::ConsumerClient;
use crate::ffi::has_member_id;
use crate::settings::Config;

/// How long a member tries to leave. After that the broker removes it when its session ends.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);
const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(2);

/// Removes a member of the classic protocol. The client omits LeaveGroup when it closes, but not when it unsubscribes.
pub fn leave_classic_group(client: &ConsumerClient) {
    client.context().is_closing.store(true, Ordering::Relaxed);
    let deadline = Instant::now() + LEAVE_TIMEOUT;
    let poll_until = |condition: &dyn Fn() -> bool| {
        while !condition() && Instant::now() < deadline && client.client().fatal_error().is_none() {
            client.poll(Duration::from_millis(2));
        }
    };
    // LeaveGroup needs the member id from a JoinGroup response. The client clears that id when it sends the request.
    poll_until(&|| has_member_id(client));
    client.unsubscribe();
    poll_until(&|| !has_member_id(client));
}

/// Removes a member of the KIP-848 protocol that has closed, where the client can only announce a temporary absence.
///
/// Such a group also accepts classic members. So one with `classic_config` takes over the instance id, and leaves.
pub fn leave_consumer_group(classic_config: &Config, topics: &[&str]) -> Result<()> {
    let client = ConsumerClient::connect(classic_config, None)?;
    client.check("leave the group", client.subscribe(topics))?;
    leave_classic_group(&client);
    Ok(())
}

/// Whether a classic group is stable although some partition of `topics` has no owner. `None` if that is unknown.
///
/// The broker gives a returning member its predecessor's assignment, and starts no rebalance. One is needed if the
/// subscription has grown, or if the predecessor ended between the two rounds of a cooperative rebalance.
pub fn has_unowned_partition(client: &ConsumerClient, group: &str, topics: &[Topic]) -> Option<bool> {
    let list = client.fetch_group_list(Some(group), DESCRIBE_TIMEOUT).ok()?;
    let description = list.groups().first()?;
    if description.state() != "Stable" {
        return Some(false);
    }
    let mut owned = HashSet::new();
    for assignment in description.members().iter().filter_map(|member| member.assignment()) {
        owned.extend(parse_assignment(assignment)?);
    }
    let is_owned = |topic: &Topic| (0..topic.partitions).all(|index| owned.contains(&(topic.name.as_bytes(), index)));
    Some(!topics.iter().all(is_owned))
}

/// The topic names and partitions in a `ConsumerProtocolAssignment`.
fn parse_assignment(bytes: &[u8]) -> Option<Vec<(&[u8], usize)>> {
    fn read_integer(bytes: &mut &[u8], width: usize) -> Option<usize> {
        Some(bytes.split_off(..width)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    }
    let (mut rest, mut partitions) = (bytes, Vec::new());
    let Some(_version) = read_integer(&mut rest, 2) else { return Some(partitions) };
    for _ in 0..read_integer(&mut rest, 4)? {
        let name_length = read_integer(&mut rest, 2)?;
        let name = rest.split_off(..name_length)?;
        for _ in 0..read_integer(&mut rest, 4)? {
            partitions.push((name, read_integer(&mut rest, 4)?));
        }
    }
    Some(partitions)
}
