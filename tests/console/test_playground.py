"""The playground edits whole steps, and runs the real stage."""

import base64
import json
import urllib.error
import urllib.request

from playwright.sync_api import Page, expect

from .fault_page import open_cause
from .job import Job, Node
from .locators import get_button, get_region

ORDERS = """
processor_resources:
  - label: unwrap
    mapping: |
      root = this.order
      meta region = env("REGION")
stages:
  price:
    from: T.in
    processors:
      - resource: unwrap
      - label: total
        mutation: |
          root.currency = "EUR"
          root.total = this.price *
            this.count
    to: T.out
"""
SECRET = "opensesame-0123456789"
RESTRICTED = """
stages:
  call:
    from: T.in
    processors:
      - try:
          - mutation: root.twice = this.n * 2
          - mutation: meta authorization = "${API_TOKEN}"
      - try:
          - noop: {}
          - http: {url: 'http://127.0.0.1:1/', headers: {x-key: literal-credential}}
    to: T.out
"""
VARIABLES = """
stages:
  call:
    from: T.in
    processors:
      - mutation: root.twice = this.n * 2
      - mutation: |
          root.url = env("DATABASE_URL")
          root.tenant = "${file:tenant.txt}"
      - mutation: meta authorization = "Basic " + "ada:${API_TOKEN}".encode("base64")
      - noop: {}
    to: [{stream: T.out}]
    tombstones: drop
"""


def run_step(page: Page, text: str, expected: str) -> None:
    page.get_by_role("textbox", name="Step in YAML").fill(text)
    get_button(page, "Run").click()
    expect(get_region(page, "Playground").locator(".result:not(.outdated)")).to_contain_text(expected)


def test_a_wrong_fix_fails_and_a_right_one_passes(job, open_console):
    job.environment |= {"REGION": "north", "CATCHMENT_UNMASK": "REGION"}
    job.write_topology(ORDERS)
    job.send_values("T.in", [{"order": {"price": "2.5", "count": 4}}])
    page = open_console(job.start_node(), allow_failed_requests=True)
    open_cause(page, "this.price")
    editor = page.get_by_role("textbox", name="Step in YAML")
    step = 'label: total\nmutation: |\n  root.currency = "EUR"\n  root.total = this.price *\n    this.count\n'
    expect(editor).to_have_value(step)

    # This would pass on the original, which the first step unwraps.
    wrong_fix = "mutation: root.total = this.order.price.number() * this.order.count"
    run_step(page, wrong_fix, "The stage fails at stages.price.processors.1")
    run_step(page, step.replace("this.price", "this.price.nope()"), "stages.price.processors.1:4:")
    run_step(page, step.replace("this.price", "this.price.number()"), "The stage passes, and writes 1 record.")
    steps = page.get_by_role("list", name="Steps").get_by_role("listitem")
    expect(steps).to_contain_text(['"price": "2.5"', '"total": 10', job.expand("Output to T.out")])
    expect(steps.first).to_contain_text("@regionnorth")
    expect(steps.nth(1).locator(".changed")).to_have_text('"currency": "EUR", "total": 10')

    # An edit of another step runs together with the first edit.
    page.get_by_label("Step to edit").select_option("processor_resources.unwrap")
    run_step(page, "label: unwrap\nmapping: 'root = this.order.assign({\"count\": 8})'", '"total": 20')
    page.get_by_label("Step to edit").select_option("stages.price.processors.1")
    get_button(page, "Revert").click()
    expect(editor).to_have_value(step)

    page.get_by_label("Step to edit").select_option("mapping")
    page.get_by_role("textbox", name="Mapping").fill("root = this.order.count")
    get_button(page, "Run").click()
    expect(get_region(page, "Mapped record")).to_have_text("4")
    assert job.read_values("T.out") == []


def test_an_edit_reads_no_file_variable_or_credential(job, open_console):
    job.environment["API_TOKEN"] = SECRET
    (job.directory / "secret.txt").write_text(SECRET)
    job.write_topology(RESTRICTED)
    job.send_values("T.in", [{"n": "x"}])
    node = job.start_node()
    page = open_console(node)
    open_cause(page, "this.n")
    url = f"http://{node.address}/api"
    steps = page.request.get(f"{url}/steps/call").json()
    assert steps[1]["text"] == "try:\n  - noop: {}\n  - http: (unchanged step 2)\n"

    def run_edits(*texts: str, original_text: str | None = None) -> tuple[int, str]:
        edits = [
            {"path": step["path"], "original_text": original_text or step["text"], "text": text}
            for step, text in zip(steps, texts, strict=False)
        ]
        request = {"stage": "call", "position": {"partition": 0, "offset": 0}, "edits": edits}
        response = page.request.post(f"{url}/trace", data=request)
        assert SECRET not in response.text()
        return response.status, response.text()

    for text, expected in {
        'mapping: root = env("API_TOKEN")': "env",
        'mapping: root = file("secret.txt")': "file",
        "fail: {message: '${! env(\"API_TOKEN\") }'}": "env",
        'mapping: root = "${API_TOKEN}"': "cannot read a variable or a file",
        "mapping: 'root = \"${file:secret.txt}\"'": "cannot read a variable or a file",
        "javascript: {file: secret.txt}": "may read a file",
        "try: [{json_schema: {schema: secret.txt}}]": "may read a file",
        "http: {url: 'http://127.0.0.1:1/'}": "call a service",
        # The unchanged step keeps its variable.
        "try: [{mutation: 'meta authorization = \"${API_TOKEN}\"'}, {mapping: 'root = @authorization.reverse()'}]": (
            "puts a secret into the record"
        ),
    }.items():
        status, body = run_edits(text)
        assert status == 400 and expected in json.loads(body)["error"], text
    assert run_edits("noop: {}", original_text="an earlier version")[0] == 409

    status, body = run_edits("noop: {}", steps[1]["text"].replace("noop: {}", "mutation: root.seen = true"))
    assert (status, json.loads(body)["outcome"]) == (200, "untested")
    assert json.loads(body)["failure"]["path"] == "stages.call.processors.1.try.1"

    job.write_topology(RESTRICTED.replace("this.n * 2", "0"))
    assert "${API_TOKEN}" in run_edits()[1]


def test_a_stage_with_state_runs_from_its_repartition(job, open_console):
    job.write_topology("""
stages:
  count:
    from: T.in
    processors: [{dedupe: {key: '${! this.id }', within: 1h}}, {mutation: root.twice = this.n * 2}]
    to: T.out
    tombstones: drop
""")
    job.send_values("T.in", [{"id": 1, "n": "21"}])
    page = open_console(job.start_node())
    open_cause(page, "this.n")
    run_step(page, "mutation: root.twice = this.n.number() * 2", "The stage ran with empty state")
    expect(get_region(page, "Output record")).to_contain_text('"twice": 42')


def test_routes_are_edited_in_a_stage_with_formats_and_a_table(job, open_console):
    job.write_topology("""
streams:
  T.in: {format: avro, schema: {type: record, name: In, fields: [{name: id, type: long}]}}
  T.out: {format: avro, schema: {type: record, name: Out, fields: [{name: price, type: long}]}}
tables: {prices: {from: T.prices, key: this.id}}
stages:
  price:
    from: T.in
    processors: [{lookup: {table: prices, key: this.id, into: row}}, {mapping: root.price = this.row.cents}]
    to: [{check: this.price > 1000, stream: T.out}]
    tombstones: drop
""")
    job.send_values("T.prices", [{"id": 1, "cents": 250}])
    job.send_values("T.in", [{"id": 1}])
    page = open_console(job.start_node())
    open_cause(page, "route")
    editor = page.get_by_role("textbox", name="Step in YAML")
    expect(editor).to_have_value(job.expand("- check: this.price > 1000\n  stream: T.out\n"))
    run_step(page, job.expand("- stream: T.out"), "The stage passes")
    expect(get_region(page, "Output record")).to_contain_text('"price": 250')


def request_trace(job: Job, node: Node, edits: dict[str, str]) -> str:
    """Runs the first fault of the stage `call`. `edits` has the new text of steps, by the end of their paths."""
    url = f"http://{node.address}/api"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{url}/steps/call") as response:
        texts = {step["path"]: step["text"] for step in json.load(response)}
    paths = {f"stages.call.{suffix}": job.expand(text) for suffix, text in edits.items()}
    step_edits = [{"path": path, "original_text": texts[path], "text": text} for path, text in paths.items()]
    body = json.dumps({"stage": "call", "position": {"partition": 0, "offset": 0}, "edits": step_edits})
    request = urllib.request.Request(f"{url}/trace", body.encode(), {"content-type": "application/json"})
    try:
        with opener.open(request) as response:
            return str(response.read().decode())
    except urllib.error.HTTPError as error:
        with error:
            return error.read().decode()


def start_with_fault(job: Job, open_console, topology: str) -> Node:
    job.write_topology(topology)
    job.send_values("T.in", [{"n": "x"}])
    node = job.start_node()
    open_cause(open_console(node), "this.n")
    return node


def test_no_variable_reaches_the_page(job, open_console):
    job.environment |= {"DATABASE_URL": f"postgres://shop:{SECRET}@db/shop", "API_TOKEN": "token-0123456789"}
    (job.directory / "tenant.txt").write_text("tenant-0123456789")
    node = start_with_fault(job, open_console, VARIABLES)
    job.write_topology(VARIABLES.replace("this.n * 2", "0"))

    trace = request_trace(job, node, {})
    assert json.loads(trace)["outcome"] == "written"
    assert "${DATABASE_URL}" in trace and "${file:tenant.txt}" in trace
    assert SECRET not in trace and "tenant-0123456789" not in trace
    assert base64.b64encode(b"ada:token-0123456789").decode() not in trace
    assert json.loads(request_trace(job, node, {"processors.0": "noop: {}"}))["outcome"] == "written"

    reverse = {"processors.3": "mapping: root = content().string().reverse()"}
    for index, edits in (
        (1, reverse),
        # A secret that the user knows must not disable the check for the others.
        (0, reverse | {"processors.0": 'mutation: root.known = "tenant-0123456789"'}),
        (1, {"to": "- {check: 'throw(this.url.reverse())', stream: T.out}"}),
        (1, {"processors.3": "dedupe: {key: '${! throw(this.url.reverse()) }', within: 1h}"}),
        (2, {"processors.1": "noop: {}", "processors.3": "mapping: root = @authorization.reverse()"}),
    ):
        assert f"stages.call.processors.{index} puts a secret into" in request_trace(job, node, edits), edits


def test_an_error_does_not_quote_a_hidden_step(job, open_console):
    job.environment["API_TOKEN"] = SECRET
    node = start_with_fault(job, open_console, RESTRICTED)
    for text, expected in {
        "json_schema: {schema: {type: [{http: (unchanged step 2)}]}}": "call a service",
        "switch: [{http: (unchanged step 2)}]": "job.yaml:12:13: unknown key",
    }.items():
        response = request_trace(job, node, {"processors.1": text})
        assert expected in response and "literal-credential" not in response, text
