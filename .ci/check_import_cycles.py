#!/usr/bin/env python3
"""Fails if top-level modules of a crate import each other, or if a crate depends on one that it must not know.

The items of lib.rs count as the module `crate`. Test modules and dev-dependencies are not checked.
"""

import argparse
import itertools
import os
import sys
import tomllib
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from rust_modules import Crate

PACKAGE_PREFIX = "catchment-"
# Each crate, with the packages that it must not depend on, directly or through other crates of the workspace.
FORBIDDEN_DEPENDENCIES = {
    "broker": ["rdkafka", "rdkafka-sys", "rusqlite"],
    "sql": ["topology"],
    "task": ["broker", "ractor"],
    "testing": ["runtime"],
    "topology": ["sql"],
    "triage": ["runtime"],
    "value": ["bloblang"],
}
# Cargo unifies features across the workspace, so the use of a feature is visible only in the source.
FORBIDDEN_PATHS = {"task": [("tokio", "net")]}

type Edge = tuple[str, str]


def find_shortest_path(edges: Iterable[Edge], start: str, end: str) -> list[Edge]:
    """Returns the edges of the path, or an empty list if `end` is unreachable."""
    sorted_edges, paths, visited = sorted(edges), deque([[start]]), {start}
    while paths:
        path = paths.popleft()
        for target in (target for source, target in sorted_edges if source == path[-1]):
            if target == end:
                return list(itertools.pairwise([*path, target]))
            if target not in visited:
                visited.add(target)
                paths.append([*path, target])
    return []


def format_error(title: str, path: list[Edge], locations: dict[Edge, str]) -> str:
    chain = " -> ".join([path[0][0], *(target for _, target in path)])
    lines = (f"  {locations[source, target]}: {source} -> {target}" for source, target in path)
    return "\n".join([f"error: {title}: {chain}", *lines])


def check_modules(crate_directory: Path) -> Iterator[str]:
    """Reports the shortest cycle through each dependency that is part of one, and each forbidden path."""
    name, root_file = crate_directory.name, crate_directory / "src/lib.rs"
    crate = Crate.parse(root_file if root_file.exists() else root_file.with_name("main.rs"))
    locations = {edge: f"{os.path.relpath(each.file)}:{each.line}" for edge, each in crate.get_dependencies().items()}
    cycles = [[edge, *path] for edge in sorted(locations) if (path := find_shortest_path(locations, edge[1], edge[0]))]
    reported_edges: set[Edge] = set()
    for cycle in sorted(cycles, key=len):
        if not reported_edges.issuperset(cycle):
            reported_edges.update(cycle)
            yield format_error(f"import cycle in crate {name}", cycle, locations)
    for prefix, reference in itertools.product(FORBIDDEN_PATHS.get(name, []), crate.references):
        if reference.segments[: len(prefix)] == prefix:
            location = f"{os.path.relpath(reference.file)}:{reference.line}"
            yield f"error: crate {name} must not use {'::'.join(prefix)}\n  {location}"


def read_crate_dependencies(manifests: Iterable[Path]) -> dict[Edge, str]:
    """Maps each (crate, dependency) pair to its location in the manifest."""
    locations = {}
    for file in manifests:
        text = file.read_text()
        manifest = tomllib.loads(text)
        for table in (manifest, *manifest.get("target", {}).values()):
            for key, value in table.get("dependencies", {}).items():
                package = value.get("package", key) if isinstance(value, dict) else key
                line = text.count("\n", 0, text.index(key, text.index("dependencies"))) + 1
                locations[file.parent.name, package.removeprefix(PACKAGE_PREFIX)] = f"{os.path.relpath(file)}:{line}"
    return locations


def check_layering(name: str, locations: dict[Edge, str]) -> Iterator[str]:
    for forbidden in FORBIDDEN_DEPENDENCIES.get(name, []):
        if path := find_shortest_path(locations, name, forbidden):
            yield format_error(f"crate {name} must not depend on {forbidden}", path, locations)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("crates", nargs="*", metavar="CRATE", help="a directory name under crates/ (default: all)")
    parser.add_argument("--workspace", type=Path, default=Path(__file__).resolve().parents[1])
    args = parser.parse_args()
    manifests = {file.parent.name: file for file in sorted(args.workspace.glob("crates/*/Cargo.toml"))}
    if not manifests:
        parser.error(f"{args.workspace} has no crates/*/Cargo.toml")
    names = [name.removeprefix(PACKAGE_PREFIX) for name in args.crates] or list(manifests)
    if unknown_names := [name for name in names if name not in manifests]:
        parser.error(f"no crate is named {', '.join(unknown_names)}: choose from {', '.join(manifests)}")
    locations = read_crate_dependencies(manifests.values())
    errors = []
    for name in names:
        errors += [*check_modules(manifests[name].parent), *check_layering(name, locations)]
    print(*errors, f"crates checked: {len(names)}, errors: {len(errors)}", sep="\n")
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
