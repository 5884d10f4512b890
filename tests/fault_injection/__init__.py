"""Injects failures into a running cluster and verifies the results. Start it with `tests/fault_injection/run`."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "kafka"))
