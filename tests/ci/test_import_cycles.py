"""Runs .ci/check_import_cycles.py on small workspaces."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / ".ci/check_import_cycles.py"


@pytest.fixture
def run_check(tmp_path):
    def run(files, *crates):
        for name, text in files.items():
            crate = tmp_path / "crates" / name.split("/")[0]
            file = tmp_path / "crates" / name
            (crate / "src").mkdir(parents=True, exist_ok=True)
            file.parent.mkdir(parents=True, exist_ok=True)
            (crate / "Cargo.toml").touch()
            (crate / "src/lib.rs").touch()
            file.write_text(text)
        command = [sys.executable, SCRIPT, "--workspace", tmp_path, *crates]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def build_crate(lib_source, b_source):
    """Module `a` imports module `b`."""
    a_source = "use crate::b::B;\npub struct A;"
    return {"x/src/lib.rs": f"mod a;\nmod b;\n{lib_source}", "x/src/a.rs": a_source, "x/src/b.rs": b_source}


def test_cycle_is_reported_with_files_and_lines(run_check):
    result = run_check(build_crate("", "/* one\ntwo */\nuse crate::{\n    a::A,\n};"))
    assert result.returncode == 1
    assert result.stdout.splitlines() == [
        "error: import cycle in crate x: a -> b -> a",
        "  crates/x/src/a.rs:1: a -> b",
        "  crates/x/src/b.rs:4: b -> a",
        "crates checked: 1, errors: 1",
    ]


@pytest.mark.parametrize(
    ("lib_source", "b_source", "expected_cycle"),
    [
        ("", "fn f() { crate::a::g::<u8>(); }", "a -> b -> a"),
        ("", "use super::a::{self, A};", "a -> b -> a"),
        ("", "mod inner { use super::super::a::A; }", "a -> b -> a"),
        ("", "fn f<'x>(_: &'x u8) -> char { '\"' }\n#[cfg(test)]\nmod tests {}\nuse crate::a::A;", "a -> b -> a"),
        ("pub use a::A as Alias;", "use crate::Alias;", "a -> b -> a"),
        ("pub use self::a::*;", "use crate::A;", "a -> b -> a"),
        ("pub use a::A;", "use crate::*;", "a -> b -> a"),
        ("mod c { use crate::a::A; }", "use crate::c;", "a -> b -> c -> a"),
        ("pub use a::A;\npub struct Root(A);", "use crate::Root;", "a -> b -> crate -> a"),
        ("pub fn run() { a::g() }", "fn f() { crate::run() }", "a -> b -> crate -> a"),
    ],
)
def test_cycle_is_found(run_check, lib_source, b_source, expected_cycle):
    result = run_check(build_crate(lib_source, b_source))
    assert result.returncode == 1
    assert f"import cycle in crate x: {expected_cycle}\n" in result.stdout


@pytest.mark.parametrize(
    ("lib_source", "b_source"),
    [
        ("", "// use crate::a::A;\n/* /* */ crate::a::A */"),
        ("", 'const S: [&str; 2] = ["crate::a::A", r#"" crate::a::A"#];'),
        ("", "#[cfg(test)]\nmod tests { fn f() {} use crate::a::A; }\n#[cfg(test)]\nmod other_file;"),
        ("", "mod inner { use super::a; }"),
        ("pub use a::A;\npub struct Root;", "use crate::Root;"),
        ("pub use other::A;", "use crate::A;"),
    ],
)
def test_acyclic_crate_passes(run_check, lib_source, b_source):
    result = run_check(build_crate(lib_source, b_source))
    assert (result.returncode, result.stdout) == (0, "crates checked: 1, errors: 0\n")


def test_submodule_belongs_to_its_top_level_module(run_check):
    result = run_check(build_crate("", "mod inner;") | {"x/src/b/inner.rs": "use crate::a::A;"})
    assert "crates/x/src/b/inner.rs:1: b -> a" in result.stdout


def test_only_named_crates_are_checked(run_check):
    files = build_crate("", "use crate::a::A;") | {"y/src/lib.rs": ""}
    assert [run_check(files, name).returncode for name in ("x", "y", "z")] == [1, 0, 2]


def test_indirect_dependency_violates_layering(run_check):
    result = run_check(
        {
            "triage/Cargo.toml": "[dependencies]\ncatchment-control.workspace = true",
            "control/Cargo.toml": "[dependencies]\nserde = '1'\ncatchment-runtime.workspace = true",
            "testing/Cargo.toml": "[dev-dependencies]\ncatchment-runtime.workspace = true",
        }
    )
    assert result.returncode == 1
    assert result.stdout.splitlines() == [
        "error: crate triage must not depend on runtime: triage -> control -> runtime",
        "  crates/triage/Cargo.toml:2: triage -> control",
        "  crates/control/Cargo.toml:3: control -> runtime",
        "crates checked: 3, errors: 1",
    ]


def test_task_must_not_use_sockets(run_check):
    result = run_check({"task/src/lib.rs": "use tokio::{sync::Notify, net::TcpStream};"})
    assert result.returncode == 1
    assert "crate task must not use tokio::net\n  crates/task/src/lib.rs:1" in result.stdout
