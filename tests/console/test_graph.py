"""The graph: its layout, zoom, search, route labels and controls."""

import re

import pytest
from playwright.sync_api import Locator, Page, expect

from .interception import rewrite_overviews
from .job import DOUBLE, wait_for
from .locators import expect_text, get_button, press_enter
from .topologies import DESKTOP, PHONE, format_stage_name, generate_topology

# Samples each edge, in the coordinates of the window.
FIND_LAYOUT_DEFECTS = """() => {
  const getBox = (element) => element.querySelector("rect").getBoundingClientRect();
  const contains = (box, { x, y }, margin) =>
    x > box.left - margin && x < box.right + margin && y > box.top - margin && y < box.bottom + margin;
  const boxes = [...document.querySelectorAll(".vertex, .route")].map((element) => ({
    element, box: getBox(element), name: (element.querySelector("title") ?? element).textContent.split(":")[0],
  }));
  const defects = boxes.flatMap((a, index) => boxes.slice(index + 1)
    .filter(({ box }) => a.box.left < box.right && box.left < a.box.right)
    .filter(({ box }) => a.box.top < box.bottom && box.top < a.box.bottom)
    .map((b) => `${a.name} overlaps ${b.name}`));
  for (const edge of document.querySelectorAll(".edge")) {
    const [path, ends] = [edge.querySelector("path"), edge.querySelector("title").textContent.split("\\n")[0]];
    const [matrix, length] = [path.getScreenCTM(), path.getTotalLength()];
    const getPoint = (distance) => path.getPointAtLength(distance).matrixTransform(matrix);
    const points = Array.from({ length: length / 15 }, (_, index) => getPoint(index * 15));
    const [from, to] = ends.split(" → ");
    for (const { element, box, name } of boxes) {
      if (name === from || name === to) {
        if (!contains(box, getPoint(name === from ? 0 : length), 10 * matrix.a)) defects.push(`${ends} misses ${name}`);
      } else if (!edge.contains(element) && points.some((point) => contains(box, point, 0))) {
        defects.push(`${ends} runs behind ${name}`);
      }
    }
  }
  return defects;
}"""

ROUTED = """
streams: {T.in: {}, T.rates: {}, T.by.eu: {}}
tables: {rates: {from: T.rates}}
stages:
  sort:
    from: T.in
    tombstones: drop
    processors: [{lookup: {table: rates, key: this.currency, into: rate}}]
    to:
      - {check: this.late, stream: T.review}
      - {check: 'this.code == "${API_KEY}"', stream: 'T.by.${! this.region }', allow: 'T.by.*'}
      - {check: 'this.note == "<b>"', stream: T.review}
      - {stream: T.rest}
  copy: {from: T.rest, tombstones: drop, to: [{check: this.vip, stream: T.vip, continue: true}, {stream: T.all}]}
  mirror: {from: T.all, to: [T.east, T.west]}
"""


def get_card(page: Page, name: str) -> Locator:
    return page.get_by_role("link", name=f"stage {name}:")


def open_large_graph(job, open_console, stage_count: int, device: dict, fragment: str = "") -> Page:
    job.write_topology(generate_topology(stage_count))
    page = open_console(job.start_node("--stages", format_stage_name(0)), fragment, **device)
    get_button(page, "Graph").click()
    expect(page.locator(".stage")).to_have_count(stage_count)
    return page


def expect_fitted(page: Page) -> None:
    overflow = "(it) => [it.scrollWidth - it.clientWidth, it.scrollHeight - it.clientHeight]"
    assert page.locator(".canvas").evaluate(overflow) == [0, 0]
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]


def get_width(locator: Locator) -> float:
    return locator.bounding_box()["width"]


@pytest.mark.parametrize(("stage_count", "device"), [(25, DESKTOP), (25, PHONE), (100, DESKTOP)])
def test_the_graph_fits_and_no_edge_runs_behind_a_box(job, open_console, stage_count, device):
    page = open_large_graph(job, open_console, stage_count, device)
    expect_fitted(page)
    assert page.locator(".edge").count() >= 2 * stage_count
    assert page.evaluate(FIND_LAYOUT_DEFECTS) == []


def test_the_graph_zooms_and_pans(job, open_console):
    page = open_large_graph(job, open_console, 25, DESKTOP)
    graph, card = page.locator(".graph"), get_card(page, format_stage_name(12))
    fitted_width = get_width(graph)
    press_enter(get_button(page, "Zoom in"))
    assert get_width(graph) == pytest.approx(1.5 * fitted_width, abs=2)
    press_enter(get_button(page, "Zoom out"))
    expect_fitted(page)

    card.hover()
    page.keyboard.down("Control")
    for _ in range(8):
        page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    expect(graph).to_have_attribute("data-detail", "high")

    page.get_by_role("searchbox", name="Find a stage").fill(format_stage_name(12))
    card.hover()
    canvas = page.locator(".canvas")
    box, scroll_left = card.bounding_box(), canvas.evaluate("(it) => it.scrollLeft")
    distance = 60 if scroll_left > 60 else -60
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2 + distance, box["y"] + box["height"] / 2, steps=3)
    page.mouse.up()
    expect(canvas).to_have_js_property("scrollLeft", scroll_left - distance)
    assert "#" not in page.url, "a drag must not select the stage"

    press_enter(get_button(page, "Fit"))
    assert get_width(graph) == fitted_width


def test_a_pinch_zooms_the_graph(job, open_console):
    page = open_large_graph(job, open_console, 3, PHONE)
    expect_fitted(page)
    graph, session = page.locator(".graph"), page.context.new_cdp_session(page)
    graph.scroll_into_view_if_needed()
    box = graph.bounding_box()
    for event, distance in [("touchStart", 40), ("touchMove", 80)]:
        points = [{"x": 195 + side * distance, "y": box["y"] + box["height"] / 2} for side in (-1, 1)]
        session.send("Input.dispatchTouchEvent", {"type": event, "touchPoints": points})
    wait_for("the graph to double in width", lambda: get_width(graph) == pytest.approx(2 * box["width"], abs=3))


def test_a_search_or_a_link_reveals_a_stage_with_its_whole_name(job, open_console):
    page = open_large_graph(job, open_console, 25, DESKTOP, f"#/{format_stage_name(7)}")

    def expect_revealed(index: int) -> None:
        name = get_card(page, format_stage_name(index)).locator(".name")
        expect(name).to_be_in_viewport(ratio=0.99)
        expect(name).to_have_text(format_stage_name(index))

    expect_revealed(7)
    search_box = page.get_by_role("searchbox", name="Find a stage")
    search_box.fill("DETAILS_2")
    expect_text(page, "1 of 6")
    expect(page.locator(".matched")).to_have_count(6)
    expect_revealed(2)
    search_box.press("Enter")
    expect_text(page, "2 of 6")
    expect_revealed(20)
    search_box.fill("orders.v9.large")
    expect(page.locator(".stream.matched")).to_be_in_viewport()
    search_box.fill("absent")
    expect_text(page, "No match")


def test_a_graph_past_the_limit_is_shown_as_the_table(job, open_console):
    def repeat_stage(overview: dict) -> None:
        overview["stages"] = [overview["stages"][0] | {"name": f"s{index}"} for index in range(501)]

    job.write_topology(DOUBLE + "streams: {T.in: {}}")
    page = open_console(job.start_node())
    rewrite_overviews(page, repeat_stage)
    expect(page.locator(".stages tbody tr")).to_have_count(501)
    expect_text(page, "The topology is too large to draw.")
    page.unroute_all(behavior="wait")


def test_routes_and_lookups_are_labelled(job, open_console):
    job.environment["API_KEY"] = "opensesame"
    job.write_topology(ROUTED)
    page = open_console(job.start_node(), **DESKTOP)
    expected_labels = {
        "sort → T.review": '1. this.late3. this.note == "<b>"',
        "sort → T.by.*": '2. this.code == "${API_KEY}"',
        "sort → T.rest": "otherwise",
        "copy → T.vip": "this.vip (continue)",
        "copy → T.all": "always",
        "rates → sort": "lookup",
    }
    for ends, label in expected_labels.items():
        expect(page.locator(".edge", has_text=job.expand(ends)).locator(".route")).to_have_text(label)
    expect(page.locator(".route")).to_have_count(len(expected_labels))
    assert page.evaluate(FIND_LAYOUT_DEFECTS) == []


def test_an_input_pattern_and_the_streams_that_match_it_lead_to_its_stage(job, open_console):
    job.write_topology("""
streams: {T.a: {}, T.b: {}}
stages:
  first: {from: T.a, to: T.eu.orders}
  other: {from: T.b, to: T.europe}
  merge: {from: {pattern: 'T.eu.*'}, to: T.merged}
""")
    page = open_console(job.start_node(), **DESKTOP)
    expected_edges = [job.expand(ends) for ends in ("T.eu.orders → merge", "T.eu.* → merge")]
    expect(page.locator(".edge", has_text="→ merge")).to_have_text(expected_edges)


def test_a_stage_is_paused_and_resumed_from_its_card(job, open_console):
    job.write_topology(DOUBLE + "  copy: {from: T.out, to: T.copied}\nstreams: {T.in: {}}")
    page = open_console(job.start_node(), **DESKTOP)
    dialog = page.get_by_role("dialog")
    for command, state in [("Pause", "paused"), ("Resume", "running")]:
        get_button(page.locator(".vertex", has=get_card(page, "copy")), f"{command} copy").click()
        expect(dialog).to_contain_text(f"{command} copy?")
        get_button(dialog, command).click()
        expect(dialog).to_be_hidden()
        expect(get_card(page, "copy")).to_have_accessible_name(re.compile(f"copy: {state},"))
        expect(get_card(page, "double")).to_have_accessible_name(re.compile("double: running,"))
