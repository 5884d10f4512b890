//! The limits of memory, CPU time and open files. `benches/memory.py` measures the same cases at full size.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use crate::harness::*;

const MIB: usize = 1 << 20;

/// Returns a service whose calls take `latency`, and the most calls that it has had at once.
fn start_counting_service(latency: Duration) -> (Service, Arc<AtomicUsize>) {
    let (running_count, peak_count) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let service = Service::echo({
        let peak_count = Arc::clone(&peak_count);
        move |_| {
            peak_count.fetch_max(running_count.fetch_add(1, SeqCst) + 1, SeqCst);
            std::thread::sleep(latency);
            running_count.fetch_sub(1, SeqCst);
            200
        }
    });
    (service, peak_count)
}

/// A stage whose last step replaces each value by its length.
fn build_topology(steps: &str) -> String {
    format!(
        "streams: {{T.in: {{partitions: 1, config: {{max.message.bytes: '8000000'}}}}}}\n\
         stages:\n  s: {{from: T.in, processors: [{steps}, mapping: root = content().length()], to: T.out}}"
    )
}

#[track_caller]
fn assert_lengths(job: &Job, memory: &str, record_count: usize, length: usize) {
    job.try_drain(&["--memory", memory]).expect(0);
    assert_eq!(texts(&job.read("out")), vec![length.to_string(); record_count]);
}

fn large_records_run_concurrently_within_the_budget(log: Log) {
    let (service, peak_count) = start_counting_service(Duration::from_millis(500));
    let job = Job::new(log, &build_topology(&format!("http: {{url: '{}', timeout: 60s}}", service.url)));
    job.send("in", vec![format!("\"{}\"", "x".repeat(MIB - 2)); 24]);
    assert_lengths(&job, "16MiB", 24, MIB);
    assert!((2..=8).contains(&peak_count.load(SeqCst)), "{peak_count:?} calls at once");
}

#[test]
fn records_that_a_mapping_enlarges_wait_for_memory() {
    let (service, peak_count) = start_counting_service(Duration::from_millis(200));
    let steps = format!("mapping: 'root = \"x\".repeat({})', http: {{url: '{}', timeout: 60s}}", 2 * MIB, service.url);
    let job = Job::new(Log::Embedded, &build_topology(&steps));
    job.send("in", (0..40).map(good));
    assert_lengths(&job, "32MiB", 40, 2 * MIB);
    assert!(peak_count.load(SeqCst) <= 9, "{peak_count:?} calls at once");
}

#[test]
fn large_responses_all_settle_within_a_small_budget() {
    let service = Service::respond(|_| (200, "x".repeat(8_000_000)));
    let job = Job::new(Log::Embedded, &build_topology(&format!("http: {{url: '{}', timeout: 60s}}", service.url)));
    job.send("in", (0..24).map(good));
    assert_lengths(&job, "32MiB", 24, 8_000_000);
}

fn a_record_that_is_larger_than_the_budget_settles(log: Log) {
    let job = Job::new(log, &build_topology("mapping: 'root = \"x\".repeat(20000000)', sleep: {duration: 1ms}"));
    job.send("in", (0..5).map(good));
    assert_lengths(&job, "16MiB", 5, 20_000_000);
}

#[test]
fn highly_compressed_input_all_settles_within_a_small_budget() {
    let job = Job::new(Log::Kafka, &build_topology("noop: {}"));
    job.kafka().create("in", 1, &[("max.message.bytes", "8000000")]);
    job.kafka().produce_compressed("in", "zstd", &vec![Record::of("x".repeat(900_000)); 100]);
    assert_lengths(&job, "16MiB", 100, 900_000);
}

#[test]
fn a_budget_with_no_unit_is_refused() {
    let run = Job::new(Log::Embedded, DOUBLE).try_drain(&["--memory", "256"]).expect(2);
    assert_has(&run.stderr, &["--memory", "at least 16.0 MiB with its unit"]);
}

#[test]
fn slow_records_after_fast_ones_abort_no_transaction() {
    let busy_loop =
        "if (benthos.v0_msg_as_structured().id >= 5000) { const end = Date.now() + 1000; while (Date.now() < end); }";
    let job = Job::new(
        Log::Kafka,
        &format!(
            "kafka: {{properties: {{transaction.timeout.ms: '6000'}}}}\nstreams: {{T.in: {{partitions: 1}}}}\n\
             stages:\n  s: {{from: T.in, processors: [javascript: {{code: '{busy_loop}', time_limit: 4s}}], to: T.out}}"
        ),
    );
    job.send("in", (0..5012).map(good));
    let node = job.start(&[]);
    node.await_settled("s", 5012);
    assert_eq!(node.metric("catchment_commits_total", &[("result", "aborted")]), Some(0.0));
    assert_eq!(node.metric("catchment_actor_restarts_total", &[]), Some(0.0));
    assert_eq!(numbers(&job.read("out"), "id"), (0..5012).collect::<Vec<_>>());
}

fn an_endless_computation_faults_its_record_under_the_default_limit(log: Log) {
    let inner_loop = "while: {check: 'true', processors: [noop: {}]}";
    let endless_steps = [
        r#"mapping: 'root = "A".repeat(300000).re_find_all(".*[^A-Z]|[A-Z]").length()'"#.to_owned(),
        format!("{{while: {{check: 'true', processors: [try_catch: {{processors: [{inner_loop}], catch: [noop: {{}}]}}]}}, timeout: 2s}}"),
        "javascript: {code: 'const text = \"a\".repeat(1000000); for (;;) text.replaceAll(\"a\", \"b\");', time_limit: 1h}".to_owned(),
    ];
    // Only the first step takes the whole default, which is a long time beside other tests.
    for (step, keys) in endless_steps.iter().zip(["", "", "cpu_limit: 500ms,"]) {
        let processors = format!("[switch: [{{check: this.id == 0, processors: [{step}]}}]]");
        let job = Job::new(log, &format!("stages:\n  s: {{from: T.in, {keys} processors: {processors}, to: T.out}}"));
        job.send("in", (0..2).map(good));
        assert_eq!(job.drain().counts("s"), [1, 0, 1]);
        let [fault] = job.read_exactly("!s");
        assert_eq!(fault.fault().envelope.kind, "timeout", "{}", fault.text());
    }
}

fn build_chain(stage_count: usize) -> String {
    let build_stage = |index| {
        format!("  s{index}: {{from: T.t{index}, processors: [mutation: root.n = this.n + 1], to: T.t{}}}\n", index + 1)
    };
    format!("streams: {{T.t0: {{partitions: 1}}}}\nstages:\n{}", (0..stage_count).map(build_stage).collect::<String>())
}

/// Drains `job` on Kafka after running `ulimit` with `limit_arguments`.
fn drain_with_file_limit(job: &Job, limit_arguments: &str) -> Ended {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("ulimit {limit_arguments} && exec \"$@\""), "sh"]).arg(&job.binary);
    command.args(["run", job.file, "--drain", "--json", "--listen", "127.0.0.1:0", "--brokers", &bootstrap()]);
    Process::spawn(command.current_dir(&job.directory).env_clear(), "").wait()
}

#[test]
fn the_soft_limit_of_open_files_is_raised() {
    let job = Job::new(Log::Kafka, &build_chain(100));
    job.send("t0", [good(0)]);
    drain_with_file_limit(&job, "-Sn 1024").expect(0);
    assert_eq!(numbers(&job.read("t100"), "n"), [100]);
}

#[test]
fn a_hard_limit_of_open_files_that_is_too_low_is_refused() {
    let run = drain_with_file_limit(&Job::new(Log::Kafka, &build_chain(100)), "-n 1024").expect(2);
    assert_has(&run.stderr, &["100 workers need at least", "the hard limit is 1024", "ulimit"]);
}

#[test]
fn a_chain_of_500_stages_drains() {
    let job = Job::new(Log::Embedded, &build_chain(500));
    job.send("t0", (0..3).map(good));
    job.drain();
    assert_eq!(numbers(&job.read("t500"), "n"), [500, 501, 502]);
}

on_both_logs!(
    large_records_run_concurrently_within_the_budget,
    a_record_that_is_larger_than_the_budget_settles,
    an_endless_computation_faults_its_record_under_the_default_limit,
);
