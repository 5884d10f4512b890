"""Measures Nexmark's queries on one real Kafka broker, beside Flink SQL, and compares all rows with DuckDB's.

benches/run nexmark [--scale 1] [--queries q1,q5] [--flink q1,q5]

Each run prints one JSON line. The last line has Catchment's ratios to Flink, and their geometric means. The exit status
is 1 if a run fails or has wrong rows.
"""

import argparse
import contextlib
import functools
import json
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from local_kafka import Cluster
from stateless.kafka_client import KafkaClient

from .engines import Job, RunConfig, prepare_catchment_job, prepare_flink_job
from .events import DEFAULT_EVENTS_PER_SECOND, Events, generate_events
from .measurements import measure_job
from .queries import QUERIES
from .verifier import Verifier


@dataclass(frozen=True)
class Workload:
    event_count: int
    events_per_second: int = DEFAULT_EVENTS_PER_SECOND


DEFAULT_WORKLOAD = Workload(2_000_000)
WORKLOADS = {
    # These read only people and auctions, which are 8% of the events. A JVM needs more records to warm up.
    **dict.fromkeys(["q3", "q8"], Workload(12_000_000)),
    # At the default rate, the distinct values of one day exceed the size limit of a group's state.
    **dict.fromkeys(["q15", "q16"], Workload(1_000_000, events_per_second=1)),
}
# Two stateless queries, a top-N of a window aggregate, a top-N of records, a window join, a running aggregate, a join.
FLINK_QUERIES = ["q1", "q2", "q5", "q7", "q8", "q17", "q20"]
# The rows of a window have its end as their timestamp, which is older than the default retention.
BROKER_SETTINGS = {"log.retention.ms": "-1", "log.segment.delete.delay.ms": "0"}

type Result = dict[str, Any]


@dataclass(frozen=True)
class Dataset:
    """Events that have been loaded into topics."""

    kafka: KafkaClient
    events: Events
    topic_prefix: str
    record_counts: dict[str, int]
    verifier: Verifier

    def count_consumed_records(self, job: Job) -> int:
        topics = [self.topic_prefix + stream for stream in job.query.streams]
        return sum(sum(self.kafka.get_committed_offsets(group, topic)) for group in job.groups for topic in topics)

    def run_job(self, job: Job, log_file: Path) -> Result:
        """A faulted record that affects the result shows as a missing row."""
        record_count = sum(self.record_counts[stream] for stream in job.query.streams)
        measurement = measure_job(job.command, log_file, record_count, lambda: self.count_consumed_records(job))
        records = ((message.key(), message.value()) for message in self.kafka.read_all(job.output_topic))
        comparison = self.verifier.compare_rows(job.query, records)
        result = {"records": record_count, **asdict(measurement), "rows": comparison.row_count}
        return result if comparison.is_correct else result | {"error": f"the rows differ from DuckDB's: {comparison}"}

    def run_query(self, query_name: str, prepare_job: Callable[[RunConfig], Job]) -> Result:
        existing_topics = set(self.kafka.admin.list_topics(timeout=60).topics)
        with tempfile.TemporaryDirectory() as directory:
            job = prepare_job(
                RunConfig(self.kafka.brokers, query_name, self.events, self.topic_prefix, Path(directory))
            )
            with self.kafka.create_temporary_topics(job.output_topic):
                try:
                    result = self.run_job(job, Path(directory, "engine.log"))
                except RuntimeError as error:
                    result = {"error": str(error)}
        # The broker would otherwise compact this run's changelogs during the next run.
        new_topics = self.kafka.admin.list_topics(timeout=60).topics.keys() - existing_topics - {job.output_topic}
        self.kafka.delete_topics(*(topic for topic in new_topics if not topic.startswith("__")))
        return result


@contextlib.contextmanager
def load_dataset(kafka: KafkaClient, directory: Path, workload: Workload, streams: set[str]) -> Iterator[Dataset]:
    events = generate_events(directory, workload.event_count, sorted(streams), workload.events_per_second)
    topic_prefix = f"{workload.event_count}-{workload.events_per_second}."
    record_counts = {}
    with kafka.create_temporary_topics(*(topic_prefix + stream for stream in streams)):
        for stream, file in events.files.items():
            values = file.read_bytes().splitlines()
            kafka.load_records(topic_prefix + stream, values, len(values), "none")
            record_counts[stream] = len(values)
        del values
        yield Dataset(kafka, events, topic_prefix, record_counts, Verifier(events))
    shutil.rmtree(directory)


def compute_ratios(results: dict[tuple[str, str], Result], query_names: list[str], metric: str) -> dict[str, float]:
    ratios = {name: results[name, "catchment"][metric] / results[name, "flink"][metric] for name in query_names}
    ratios["geometric_mean"] = statistics.geometric_mean(ratios.values())
    return {name: round(ratio, 2) for name, ratio in ratios.items()}


def parse_query_names(text: str) -> list[str]:
    names = [name for name in text.split(",") if name]
    if unknown_names := set(names) - QUERIES.keys():
        raise argparse.ArgumentTypeError(f"{', '.join(sorted(unknown_names))} is not one of {', '.join(QUERIES)}")
    return names


def main() -> None:
    parser = argparse.ArgumentParser(
        "benches/run nexmark", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("binary", type=Path)
    parser.add_argument("--queries", type=parse_query_names, default=list(QUERIES), help="what Catchment runs")
    parser.add_argument("--flink", type=parse_query_names, default=FLINK_QUERIES, help="what Flink runs; may be ''")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of events")
    arguments = parser.parse_args()
    engines: dict[str, tuple[list[str], Callable[[RunConfig], Job]]] = {
        "catchment": (arguments.queries, functools.partial(prepare_catchment_job, arguments.binary.resolve())),
        "flink": (arguments.flink, prepare_flink_job),
    }
    names_by_workload: dict[Workload, list[str]] = {}
    for name in dict.fromkeys(arguments.queries + arguments.flink):
        workload = WORKLOADS.get(name, DEFAULT_WORKLOAD)
        workload = replace(workload, event_count=int(workload.event_count * arguments.scale))
        names_by_workload.setdefault(workload, []).append(name)

    results: dict[tuple[str, str], Result] = {}
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as cleanup:
        cluster = Cluster(Path(directory, "kafka"))
        cleanup.callback(cluster.stop)
        kafka = KafkaClient(cluster.start(overrides=BROKER_SETTINGS))
        for workload, names in names_by_workload.items():
            streams = {stream for name in names for stream in QUERIES[name].streams}
            with load_dataset(kafka, Path(directory, "events"), workload, streams) as dataset:
                for name in names:
                    for engine, (selected_names, prepare_job) in engines.items():
                        if name in selected_names:
                            results[name, engine] = result = dataset.run_query(name, prepare_job)
                            print(json.dumps({"query": name, "engine": engine, **result}), flush=True)

    failed_names = {name for (name, _), result in results.items() if "error" in result}
    # A mean over only the queries that succeeded would misstate the comparison.
    if (compared := [name for name in arguments.flink if name in arguments.queries]) and failed_names.isdisjoint(
        compared
    ):
        print(json.dumps({each: compute_ratios(results, compared, each) for each in ("per_cpu_second", "per_second")}))
    sys.exit(1 if failed_names else 0)


main()
