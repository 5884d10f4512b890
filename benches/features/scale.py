"""More workers, partitions, stages, network latency and input."""

from .broker import Broker
from .runner import Runner
from .topologies import MUTATION, SMALL_RECORD_COUNT, build_single_stage


def run_benchmarks(runner: Runner, broker: Broker) -> None:
    def measure_drain(case: str, topic: str, record_count: int, flags: list[str], stage_count: int = 1) -> None:
        stage = build_single_stage(topic, MUTATION)["stages"]["work"]
        stages = {f"work{number}": stage for number in range(stage_count)}
        fault_count = runner.count_invalid_views(record_count)
        expected = dict.fromkeys(stages, (record_count - fault_count, fault_count))
        initial_cpu_seconds = broker.get_cpu_seconds()
        result = runner.drain_topology(runner.write_topology({"stages": stages}), flags, expected)
        broker_cores = (broker.get_cpu_seconds() - initial_cpu_seconds) / result.seconds
        result.print_result(case, record_count * stage_count, broker_cores=broker_cores)

    count, direct, delayed = runner.record_count, broker.direct_flags, broker.delayed_flags
    topic, large_topic = runner.load_topic(direct, count), runner.load_topic(direct, 10 * count)
    measure_drain("the default input", topic, count, direct)
    measure_drain("ten times the input", large_topic, 10 * count, direct)
    measure_drain("ten times the input, 2 workers", large_topic, 10 * count, [*direct, "--workers", "2"])
    measure_drain("a broker 20 ms away", runner.load_topic(direct, SMALL_RECORD_COUNT), SMALL_RECORD_COUNT, delayed)
    measure_drain("a broker 20 ms away", topic, count, delayed)
    measure_drain("50 stages", runner.load_topic(direct, count // 10), count // 10, direct, stage_count=50)
    measure_drain("1,000 partitions", runner.load_topic(direct, count, partitions=1000), count, direct)
