//! What the nodes and commands of a topology share: the control topic, and the topics and groups that it needs.
//!
//! This crate must not know workers or actors. Every call that takes a broker may block.

mod backlog;
mod committed_task;
mod generator;
mod inputs;
mod loss;
mod operator;
mod pass;
mod position;
mod position_rows;
mod provision;
mod redelivery;
mod registration;
mod relocation;
mod report;
mod reset;
mod rows;
mod seek;
mod seek_plan;
mod start_lookup;
mod state;
mod state_loss;
mod state_reader;
mod state_report;
mod table;

pub use backlog::{Backlog, find_start_offsets};
pub use committed_task::{CommittedTask, RedeliveryPosition};
pub use generator::{GeneratorProgress, count_remaining_records};
pub use inputs::{describe_inputs, describe_unmatched_patterns, list_input_topics};
pub use loss::{LostRanges, ReplayExtent, find_lost_replays};
pub use operator::Operator;
pub use pass::{InputPartition, PassProgress};
pub use position_rows::PositionRows;
pub use provision::{
    Acl, AclPurpose, ClusterInspection, Provisioner, Resource, TopicAudit, TopicCreator, TopicPlan, TopicPurpose,
    TopicSpec, check_fault_topic, list_retry_warnings,
};
pub use redelivery::{RedeliveryConfig, RedeliveryLayout};
pub use registration::{register_matched_topics, register_stages};
pub use relocation::Relocator;
pub use report::StageReport;
pub use reset::ResetReport;
pub use rows::{
    BegunPartitions, Directive, EndTime, Heartbeat, HeldRecord, KnownOffsets, KnownTopicIds, Registration, Replayed,
    StageHeartbeat, Stamp, Stop, TopicPartitionOffset,
};
pub use seek::scan_failures;
pub use seek_plan::{PartitionMove, SeekPlan, SeekRequest, SeekTarget};
pub use state::{StateRegistration, StepRegistration, get_partitioning_topic, register_state};
pub use state_loss::StateLoss;
pub use state_reader::{KeyFilter, StateReader};
pub use state_report::{SourcePartition, StateReport, decode_event_time, encode_event_time};
pub use table::{ControlTable, ControlTopic, LazyTable, Row};
