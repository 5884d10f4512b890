"""Starts the processes of a benchmark, and reads their resource usage."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil


def get_cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return float(times.user + times.system)


def get_peak_mib(process: psutil.Process) -> float:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


@contextlib.contextmanager
def start_process(command: list[str], log_file: Path) -> Iterator[psutil.Popen]:
    with open(log_file, "w") as output:
        process = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        yield process
    except BaseException:
        print(log_file.read_text()[-2000:], file=sys.stderr)
        raise
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
        process.wait()
