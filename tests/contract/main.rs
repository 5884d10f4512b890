//! The contract of the broker traits, tested on the embedded log and on real Kafka, and that of the schema registry.

mod admin;
mod compaction;
mod embedded;
mod fetcher;
mod fixture;
mod group;
mod kafka;
mod kafka_errors;
mod producer;
mod registry;
mod static_membership;
mod worker;

/// Generates one test for each broker from each named function.
macro_rules! test_on_both_brokers {
    ($($module:ident: [$($name:ident),* $(,)?]),* $(,)?) => {
        mod on_kafka {
            $($(#[test] fn $name() { crate::$module::$name(&crate::fixture::Fixture::connect_kafka(&[])) })*)*
        }
        mod on_embedded {
            $($(#[test] fn $name() { crate::$module::$name(&crate::fixture::Fixture::open_embedded()) })*)*
        }
    };
}

test_on_both_brokers!(
    admin: [
        a_topic_keeps_its_settings_and_is_created_once,
        offsets_are_found_by_timestamp,
        single_records_are_produced_in_order,
    ],
    producer: [
        records_round_trip_exactly,
        only_committed_records_are_read,
        keys_are_partitioned_like_java_clients,
        a_rejected_record_fails_only_its_transaction,
        a_record_over_the_limit_is_accepted_if_it_fits_compressed,
        topics_can_be_added_whatever_their_limits,
        the_committed_end_counts_only_committed_records_of_tracked_topics,
    ],
    fetcher: [
        a_scanner_reads_only_its_ranges,
        assigning_again_seeks,
        every_seek_of_many_partitions_resumes_them_all,
        an_unassigned_partition_blocks_no_other,
        the_position_passes_markers_and_aborted_records,
        a_deleted_offset_is_out_of_range,
        the_end_is_reported_and_refreshed_without_records,
        the_end_of_an_earlier_assignment_never_counts_as_reached,
        a_commit_wakes_a_fetcher,
        a_compressed_backlog_is_read_once_with_a_small_buffer,
    ],
    compaction: [
        the_position_passes_records_that_compaction_has_removed,
        records_can_be_deleted_from_a_changelog,
    ],
    group: [
        outputs_and_offsets_commit_atomically,
        a_new_member_resumes_from_the_last_commit,
        offset_metadata_is_committed_with_its_offset,
        only_an_empty_group_can_have_its_offsets_altered,
        fetching_continues_while_a_commit_is_in_flight,
        a_surplus_member_gets_an_empty_assignment,
        two_members_process_each_record_once,
    ],
);
