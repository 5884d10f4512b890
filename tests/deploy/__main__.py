"""Checks the compose file, the dashboard and the alerts, against real Kafka, a real registry and a real Prometheus.

PYTHONPATH=tests:tests/kafka python -m deploy BINARY
"""

import contextlib
import functools
import http.server
import json
import math
import subprocess
import sys
import tempfile
import threading
import urllib.parse
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from fault_injection.polling import wait_until
from local_registry import API_PATH

from .compose import ROOT, ComposeStack

WRITTEN_COUNT, FAULTED_COUNT = 2920, 87  # For one `send` of topology/flights.jsonl.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
ALERT_RULES = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())["groups"][0]["rules"]
PANELS = json.loads((ROOT / "deploy/grafana/dashboards/catchment.json").read_text())["panels"]
PANEL_QUERIES = {panel["title"]: [target["expr"] for target in panel["targets"]] for panel in PANELS}
PANELS_THAT_MAY_BE_ZERO = {"Delay", "Lag", "Worst partitions", "Restarts", "Idle partitions", "Restore"}


def check_every_alert_fires() -> None:
    tests = Path(__file__).with_name("alerts.yml")
    subprocess.run(["promtool", "test", "rules", tests], check=True, stdout=subprocess.DEVNULL)
    tested = [test["alert_rule_test"][0]["alertname"] for test in yaml.safe_load(tests.read_text())["tests"]]
    assert tested == [rule["alert"] for rule in ALERT_RULES]


def check_ports_are_on_loopback(stack: ComposeStack) -> None:
    ports = [port for service in stack.services.values() for port in service.get("ports", [])]
    assert ports and all(port.startswith("127.0.0.1:") for port in ports), ports


def check_registry_stores_a_schema(stack: ComposeStack) -> None:
    url = f"http://127.0.0.1:{stack.ports['registry', 8081]}{API_PATH}"
    body, headers = json.dumps({"schema": '"string"'}).encode(), {"Content-Type": "application/json"}
    with OPENER.open(urllib.request.Request(f"{url}/subjects/notes-value/versions", body, headers)) as response:
        schema_id = json.load(response)["id"]
    with OPENER.open(f"{url}/schemas/ids/{schema_id}") as response:
        assert json.load(response)["schema"] == '"string"'


class StatusHandler(http.server.BaseHTTPRequestHandler):
    """Responds to `GET /404` with the status 404, and likewise for any other status."""

    def do_GET(self) -> None:
        self.send_response_only(int(self.path.removeprefix("/")))
        self.send_header("Content-Length", "0")
        self.end_headers()


@contextlib.contextmanager
def run_stateful_node(stack: ComposeStack) -> Iterator[None]:
    """Replaces node-2, which Prometheus scrapes, with a node whose topology has state and calls a local service."""
    stack.stop_service("node-2")
    node = stack.services["node-2"]
    topology, records = Path(__file__).with_name("stateful.yaml"), ROOT / "topology/flights.jsonl"
    arguments = [*node["command"][2:], "--state-dir", "/state", "--input", f"stateful.in={records}"]
    stack.services["node-2"] = node | {"command": ["run", str(topology), *arguments]}
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), StatusHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            with stack.start_service("node-2", SERVICE_URL=f"http://127.0.0.1:{server.server_port}"):
                yield
        finally:
            server.shutdown()


def call_prometheus(stack: ComposeStack, path: str, **parameters: str) -> dict[str, Any]:
    url = f"http://127.0.0.1:{stack.ports['prometheus', 9090]}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
    with OPENER.open(url) as response:
        return dict(json.load(response)["data"])


def query_prometheus(stack: ComposeStack, expression: str, topology: str = "flights") -> dict[str, float]:
    """Returns the value of each series that is a number, by its sorted label values."""
    for name, value in {"$topology": topology, "$stage": ".*", "$__rate_interval": "1m"}.items():
        expression = expression.replace(name, value)
    rows = call_prometheus(stack, "query", query=expression)["result"]
    numbers = {" ".join(sorted(row["metric"].values())): float(row["value"][1]) for row in rows}
    return {labels: number for labels, number in numbers.items() if not math.isnan(number)}


def wait_for_panel_data(stack: ComposeStack, topology: str) -> None:
    """Each query must give a series, with a value above zero unless zero is that of a healthy node."""
    assert len(PANEL_QUERIES) == len(PANELS), "two panels have the same title"
    for title, expressions in PANEL_QUERIES.items():
        for expression in expressions:
            condition = expression if title in PANELS_THAT_MAY_BE_ZERO else f"({expression}) > 0"
            wait_until(f"data from {condition}", functools.partial(query_prometheus, stack, condition, topology))


def check_dashboard_queries(stack: ComposeStack) -> None:
    run_query = functools.partial(query_prometheus, stack)
    wait_until("a scrape of both nodes", lambda: run_query("sum(up)") == {"": 2})
    with stack.start_service("feed"):
        # It is stopped between two runs, so its log accounts for every record sent.
        wait_until(
            "two runs of `send`", lambda: stack.get_log_file("feed").read_text().count("Sent 3,007 records") == 2
        )

    settled = {"enrich written": 2 * WRITTEN_COUNT, "enrich faulted": 2 * FAULTED_COUNT}
    settled |= {"errors written": 2 * FAULTED_COUNT, "errors faulted": 0}
    wait_until("the totals", lambda: run_query(PANEL_QUERIES["Settled since the nodes started"][0]) == settled)
    wait_until(
        "the open faults",
        lambda: run_query(PANEL_QUERIES["Open faults"][0]) == {"enrich": 2 * FAULTED_COUNT, "errors": 0},
    )
    assert run_query(PANEL_QUERIES["State"][0]) == {"enrich running": 1, "errors running": 1}
    assert len(run_query('catchment_records_total{stage="enrich",outcome="written"} > 0')) == 2, (
        "both nodes must write records"
    )
    with run_stateful_node(stack):
        wait_for_panel_data(stack, "stateful")
        statuses = {"200 call lookup success", "404 call lookup rejected"}
        wait_until("both statuses", lambda: set(run_query(PANEL_QUERIES["Calls by status"][0], "stateful")) >= statuses)


def check_alerts_on_real_metrics(stack: ComposeStack) -> None:
    """It follows `check_dashboard_queries`, which leaves open faults in `flights` and no node of `stateful`."""
    loaded_rules = call_prometheus(stack, "rules")["groups"][0]["rules"]
    expressions = {rule["name"]: rule["query"] for rule in loaded_rules}
    assert list(expressions) == [rule["alert"] for rule in ALERT_RULES]

    def list_series(alert: str) -> set[str]:
        return set(query_prometheus(stack, expressions[alert]))

    wait_until("a new cause", lambda: any("enrich" in labels for labels in list_series("CatchmentNewFaultCause")))
    wait_until("absent stages", lambda: list_series("CatchmentStageAbsent") == {"call stateful", "count stateful"})
    assert not list_series("CatchmentNoNodes")
    stack.stop_service("node-1")
    wait_until("the absence of all nodes", lambda: list_series("CatchmentNoNodes"))


def main() -> None:
    with tempfile.TemporaryDirectory() as work_directory, contextlib.ExitStack() as cleanup:
        stack = ComposeStack(Path(sys.argv[1]), Path(work_directory))
        check_every_alert_fires()
        check_ports_are_on_loopback(stack)
        for services in (["kafka"], ["registry", "node-1", "node-2", "prometheus"]):
            for service in services:
                cleanup.enter_context(stack.start_service(service))
            for service in services:
                wait_until(f"{service} to be healthy", functools.partial(stack.is_healthy, service))
        check_registry_stores_a_schema(stack)
        check_dashboard_queries(stack)
        check_alerts_on_real_metrics(stack)
    print("deploy: 5 passed, 0 failed")


if __name__ == "__main__":
    main()
