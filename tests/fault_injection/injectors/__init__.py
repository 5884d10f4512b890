"""Each injector causes a failure in a running cluster, confirms that it took effect, and then ends it."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from ..cluster import TestCluster
from ..protocol import TransactionStep
from ..stateful.model import STAGE_OUTPUTS
from . import brokers, network, nodes, records, seeks, service, state, topics


@dataclass(frozen=True)
class Injector:
    inject: Callable[[TestCluster], None]
    weight: float = 1  # Its relative frequency in a long run.


def build_step_injectors(name: str, inject: Callable[[TransactionStep, TestCluster], None]) -> dict[str, Injector]:
    return {f"{name}-{step}": Injector(partial(inject, step), 2) for step in TransactionStep}


def build_state_injectors(name: str, inject: Callable[[bool, TestCluster], None]) -> dict[str, Injector]:
    return {name: Injector(partial(inject, False), 2), f"{name}-down": Injector(partial(inject, True), 2)}


SLOW_FAILURE_WEIGHT = 0.25  # For failures that take about half a minute each.
PANIC_FAULTS = {
    "panic-worker": "panic-once",
    "panic-supervisor": "panic-supervisor",
    "panic-follower": "panic-follower",
    "panic-maintenance": "panic-maintenance",
}
INJECTORS = {
    "kill": Injector(nodes.kill_node, 4),
    **build_step_injectors("kill-before", partial(nodes.kill_node_at_step, on_response=False)),
    **build_step_injectors("kill-after", partial(nodes.kill_node_at_step, on_response=True)),
    "terminate": Injector(nodes.terminate_node, 5),
    "join-and-leave": Injector(nodes.add_and_remove_node, 3),
    "duplicate-node-id": Injector(nodes.duplicate_node_id, 2),
    "freeze": Injector(nodes.freeze_node, 3),
    "pause": Injector(nodes.pause_stage),
    **{name: Injector(partial(nodes.trigger_panic, fault)) for name, fault in PANIC_FAULTS.items()},
    "panic-root": Injector(nodes.trigger_root_panic),
    **build_step_injectors("disconnect", network.disconnect_at_step),
    "disconnect-during-revocation": Injector(network.disconnect_during_revocation, 2),
    "disconnect-during-rejoin": Injector(network.disconnect_during_rejoin, 2),
    "stall-connections": Injector(network.stall_connections, 2),
    **build_step_injectors("drop-response", network.drop_response),
    "late-commit": Injector(network.delay_commit, 5),
    "stale-generation": Injector(partial(network.send_stale_generation, "first"), 3),
    "stale-generation-during-calls": Injector(partial(network.send_stale_generation, "second"), 3),
    **{f"stale-generation-{stage}": Injector(partial(network.send_stale_generation, stage)) for stage in STAGE_OUTPUTS},
    "kill-partition-leader": Injector(
        partial(brokers.kill_broker_at_step, TransactionStep.PRODUCE), SLOW_FAILURE_WEIGHT
    ),
    "kill-group-coordinator": Injector(brokers.kill_group_coordinator, SLOW_FAILURE_WEIGHT),
    "kill-transaction-coordinator": Injector(
        partial(brokers.kill_broker_at_step, TransactionStep.END), SLOW_FAILURE_WEIGHT
    ),
    "kill-all-brokers": Injector(brokers.kill_all_brokers, SLOW_FAILURE_WEIGHT),
    "deny-output": Injector(partial(records.deny_writes, "mid"), SLOW_FAILURE_WEIGHT),
    "deny-faults": Injector(partial(records.deny_writes, "first.faults"), SLOW_FAILURE_WEIGHT),
    "quota": Injector(brokers.throttle_producers, SLOW_FAILURE_WEIGHT),
    "recreate-input": Injector(partial(topics.recreate_input, nullcontext)),
    "recreate-input-frozen": Injector(partial(topics.recreate_input, nodes.freeze_all_nodes)),
    "recreate-input-down": Injector(partial(topics.recreate_input, nodes.stop_all_nodes)),
    "recreate-output": Injector(partial(topics.recreate_output, "out")),
    "recreate-intermediate": Injector(partial(topics.recreate_output, "mid")),
    "unclean-election": Injector(partial(topics.truncate_input, nullcontext), SLOW_FAILURE_WEIGHT),
    "unclean-election-down": Injector(partial(topics.truncate_input, nodes.stop_all_nodes), SLOW_FAILURE_WEIGHT),
    "seek-first": Injector(seeks.seek_first_stage),
    "seek-second": Injector(seeks.seek_second_stage),
    "abort-input": Injector(records.abort_input, 3),
    "kill-replay": Injector(records.kill_replay, 2),
    "service-outage": Injector(service.stop_service, 3),
    **build_state_injectors("delete-state", state.delete_state_directory),
    **build_state_injectors("flip-state", partial(state.corrupt_state_directory, state.flip_bytes)),
    **build_state_injectors("truncate-state", partial(state.corrupt_state_directory, state.truncate_bytes)),
    "kill-during-correction": Injector(state.kill_during_correction, 2),
}
