"""Runs the version check of tests/needs.sh against stub executables."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run_version_check(directory, toolchain, executable, version_output):
    for name in ("sed", "grep", "sort", "head"):
        (directory / name).symlink_to(shutil.which(name))
    if version_output:
        (directory / executable).write_text(f"#!/bin/sh\necho '{version_output}'")
        (directory / executable).chmod(0o755)
    command = [shutil.which("bash"), "-euo", "pipefail", "-c", f"source tests/needs.sh; require_toolchains {toolchain}"]
    return subprocess.run(command, cwd=ROOT, env={"PATH": str(directory)}, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("toolchain", "executable", "version_output", "expected_error"),
    [
        ("python", "python3", "Python 3.9.2", "Python 3.15 or later is required, but python3 is version 3.9.2"),
        ("go", "go", "go version go1.26.8 linux/amd64", "Go 1.27.0 or later is required, but go is version 1.26.8"),
        ("java", "javac", "javac 21.0.4", "Java 25 or later is required, but javac is version 21.0.4"),
        ("node", "node", None, "Node.js 26 or later is required, but node is not on PATH"),
    ],
)
def test_old_or_missing_toolchain_is_rejected(tmp_path, toolchain, executable, version_output, expected_error):
    result = run_version_check(tmp_path, toolchain, executable, version_output)
    assert result.returncode == 1
    assert expected_error in result.stderr


def test_newer_toolchain_is_accepted(tmp_path):
    assert run_version_check(tmp_path, "node", "node", "v100.1.0").returncode == 0
