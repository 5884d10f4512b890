from pathlib import Path

import pytest

from .catchment import ROOT, Catchment


def pytest_addoption(parser):
    parser.addoption("--binary", type=Path, default=ROOT / "target/debug/catchment", help="the binary under test")
    parser.addoption("--seed", type=int, default=1, help="the first seed of the random queries")
    parser.addoption("--seed-count", type=int, default=3, help="how many seeds to run, each with its own data")
    parser.addoption("--query-count", type=int, default=100, help="the number of random queries for each seed")


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        first_seed = metafunc.config.getoption("--seed")
        metafunc.parametrize("seed", range(first_seed, first_seed + metafunc.config.getoption("--seed-count")))


@pytest.fixture
def catchment(request, tmp_path):
    return Catchment(request.config.getoption("--binary").resolve(), tmp_path)
