//! The index of faults, kept up to date as a long-running program keeps it.

use std::collections::BTreeMap;

use catchment_broker::Admin;
use catchment_broker_kafka::Kafka;
use catchment_control::ControlTopic;
use catchment_loader::load;
use catchment_plan::{LoadOptions, LogicalPlan};
use catchment_processors::{Arena, Registry};
use catchment_record::now_ms;
use catchment_triage::{FaultFilter, FaultIndex, FaultState, ProgressObserver, Triage};

use crate::harness::*;

fn connect(job: &Job) -> (LogicalPlan, Kafka) {
    let (registry, metrics) = (&Registry::default(), &prometheus::Registry::new());
    let options = LoadOptions { environment: &|_| None, registry, metrics, brokers_overridden: true };
    (
        load(&job.directory.path().join("job.yaml"), &options).unwrap(),
        Kafka::new(&bootstrap(), &BTreeMap::new(), "reader").unwrap(),
    )
}

fn create_triage<'a>(topology: &'a LogicalPlan, broker: &'a Kafka) -> Triage<'a> {
    let control = ControlTopic { broker, topic: broker.describe_topic(&topology.control_topic()).unwrap().unwrap() };
    Triage { topology, control, by: "test" }
}

#[test]
fn it_follows_new_faults_replays_retention_and_a_topic_that_is_recreated() {
    let (job, started_ms) = (Job::new(Log::Kafka, DOUBLE), now_ms());
    job.kafka().create("in", 1, &[]);
    let fail = |ids: std::ops::Range<u64>| {
        job.send("in", ids.map(bad));
        job.drain();
    };
    fail(0..6);

    let (topology, broker) = &connect(&job);
    let (triage, index) = (create_triage(topology, broker), &mut FaultIndex::new(FaultFilter::default()));
    let states = |index: &mut FaultIndex| {
        index.refresh(&triage, &mut ()).unwrap();
        index.list_groups().iter().map(|group| [group.open, group.replayed, group.discarded]).collect::<Vec<_>>()
    };
    assert_eq!(states(index), [[6, 0, 0]]);
    fail(6..10);
    job.faults("replay", &["--all", "--limit", "3"]);
    assert_eq!(states(index), [[7, 3, 0]]);
    job.drain();
    assert_eq!(states(index), [[10, 0, 0]]);

    let (group, arena) = (index.list_groups()[0].group, Arena::new());
    let page = index.get_page("double", group, FaultState::Open, 2, 3);
    let details = triage.fetch_details(index, &topology.stages[0], &page.positions, arena.bump()).unwrap();
    let found: Vec<_> =
        details.iter().map(|it| (it.input.record.value.unwrap().to_vec(), it.envelope.attempt)).collect();
    assert_eq!(
        (page.total, found),
        (10, [(0, 2), (9, 1), (8, 1)].map(|(id, attempt)| (bad(id).into(), attempt)).into())
    );
    assert_eq!(index.compute_trend("double", group, started_ms - 3_600_000, 3_600_000, 3), [0, 13, 0]);
    assert!(index.summarize_stages()[0].oldest_open_ms.is_some_and(|time| (started_ms..now_ms()).contains(&time)));

    job.kafka().delete_before("double.faults", 5);
    assert_eq!(states(index), [[8, 0, 0]]);
    job.kafka().delete("double.faults");
    job.kafka().create("double.faults", 1, &[]);
    fail(10..40);
    assert_eq!(states(index), [[30, 0, 0]]);
}

#[test]
fn a_slow_command_leaves_closed_the_faults_of_a_partition_that_was_added_meanwhile() {
    struct PartitionAdder<'a>(&'a Job);

    impl ProgressObserver for PartitionAdder<'_> {
        fn needs_confirmation(&self) -> bool {
            true
        }

        fn confirm(&mut self, _: u64) -> bool {
            let (job, kafka) = (self.0, self.0.kafka());
            ["in", "double.faults"].into_iter().for_each(|topic| kafka.widen(topic, 2));
            kafka.produce("in", &[Record { partition: 1, ..Record::of(bad(1)) }]);
            job.drain();
            job.faults("replay", &["--id", "double/T.in/1/0"])[0]["replayed"] == 1
        }
    }

    let job = Job::new(Log::Kafka, DOUBLE);
    job.kafka().create("in", 1, &[]);
    job.send("in", [bad(0)]);
    job.drain();
    let (topology, broker) = &connect(&job);
    assert_eq!(
        create_triage(topology, broker)
            .discard(&FaultFilter::default(), &mut PartitionAdder(&job))
            .unwrap()
            .fault_count,
        1
    );
    assert_eq!(job.states(&[]), [0, 1, 1]);
}
