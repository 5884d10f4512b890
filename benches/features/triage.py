"""`faults list`, its searches and `faults replay`, on a few faults and on ten times the default input."""

from .broker import Broker
from .runner import Definition, Runner, check_equal
from .topologies import SMALL_RECORD_COUNT

# Every record fails, under one of two codes that interleave.
FAILING_STEP: Definition = {
    "switch": [
        {"check": "this.id % 5 < 2", "processors": [{"fail": {"message": "${! this.page }?", "code": 1}}]},
        {"processors": [{"fail": {"message": "no account for user ${! this.user.id }", "code": 2}}]},
    ]
}
FIXED_STEP: Definition = {"mutation": "root.method = this.method.uppercase()\nroot.us = this.ms.or(0) * 1000"}


def measure_triage(runner: Runner, log_flags: list[str], record_count: int) -> None:
    topic, name = runner.load_topic(log_flags, record_count, keyed=False), runner.generate_name()

    def build_definition(step: Definition) -> Definition:
        return {"stages": {"work": {"from": topic, "processors": [step], "to": "NAME.out"}}}

    def measure_faults_list(state: str) -> None:
        result = runner.run_command("faults", "list", file, "--json", *log_flags)
        check_equal(state, sum(group[state] for group in result.lines), record_count)
        result.print_result(f"faults list, all {state}", record_count)

    stage_result = runner.drain_topology(
        runner.write_topology(build_definition(FIXED_STEP)), log_flags, {"work": (record_count, 0)}
    )
    stage_result.print_result("the stage alone", record_count)
    file = runner.write_topology(build_definition(FAILING_STEP), name)
    runner.drain_topology(file, log_flags, {"work": (0, record_count)})
    measure_faults_list("open")
    [group] = runner.run_command("faults", "list", file, "--code", "2", "--json", *log_flags).lines
    for flag, argument, expected_count in (
        ("--contains", "no such customer", 0),
        ("--contains", "no account for user", group["open"]),
        ("--where", "this.id % 5 >= 2", group["open"]),
    ):
        search = runner.run_command("faults", "list", file, flag, argument, "--json", *log_flags)
        check_equal(argument, sum(each["open"] for each in search.lines), expected_count)
        search.print_result(f"faults list {flag}, {expected_count:,} matches", record_count)
    runner.write_topology(build_definition(FIXED_STEP), name)
    runner.run_command("faults", "replay", file, "--all", "--dry-run", *log_flags).print_result(
        "faults replay --dry-run", record_count
    )
    replay = runner.run_command("faults", "replay", file, "--all", "--json", *log_flags)
    check_equal("replayed", replay.lines[0]["replayed"], record_count)
    replay.print_result("faults replay", record_count, of_the_stage=stage_result.seconds / replay.seconds)
    runner.drain_topology(file, log_flags, {"work": (record_count, 0)}).print_result(
        "the stage on replayed records", record_count
    )
    measure_faults_list("replayed")


def run_benchmarks(runner: Runner, broker: Broker) -> None:
    for record_count in (SMALL_RECORD_COUNT, 10 * runner.record_count):
        measure_triage(runner, broker.direct_flags, record_count)
