"""Measures one job from the end of its warm-up until its process exits."""

import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil
from processes import get_cpu_seconds, get_peak_mib, start_process
from stateless.measurements import WARMUP_FRACTION

POLL_INTERVAL_SECONDS = 0.02
TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Measurement:
    # The records after the warm-up, which the rates and `jit_seconds` refer to.
    measured_records: int
    per_cpu_second: int
    per_second: int
    # The CPU time of the JIT compiler, which `per_cpu_second` excludes.
    jit_seconds: float
    # From the start of the process.
    total_cpu_seconds: float
    peak_mib: int


class UsageMonitor:
    """Samples the figures that are no longer available once the process has exited."""

    def __init__(self, process: psutil.Process) -> None:
        self.process = process
        task_directories = Path(f"/proc/{process.pid}/task").iterdir()
        self.jit_threads = [directory for directory in task_directories if is_jit_thread(directory)]
        self.jit_seconds = self.peak_mib = 0.0
        self.update_usage()

    def update_usage(self) -> None:
        # The files, and the field for the peak, disappear while the process exits.
        with contextlib.suppress(OSError, KeyError):
            self.peak_mib = get_peak_mib(self.process)
            self.jit_seconds = sum(map(get_thread_cpu_seconds, self.jit_threads))


def is_jit_thread(task_directory: Path) -> bool:
    with contextlib.suppress(OSError):
        return (task_directory / "comm").read_text().startswith(("C1 Compiler", "C2 Compiler"))
    return False


def get_thread_cpu_seconds(task_directory: Path) -> float:
    user_ticks, system_ticks = (task_directory / "stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


def has_exited(process: psutil.Process) -> bool:
    """Does not reap the process, so that its CPU time stays readable."""
    return os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def measure_job(
    command: list[str], log_file: Path, record_count: int, count_consumed_records: Callable[[], int]
) -> Measurement:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    with start_process(command, log_file) as process:

        def wait_for_next_poll() -> None:
            if time.monotonic() > deadline:
                raise RuntimeError(f"the job did not exit within {TIMEOUT_SECONDS} s")
            time.sleep(POLL_INTERVAL_SECONDS)

        # The job has gone past an offset by the time that it is visible, so the measurement starts one poll earlier.
        start_time, start_cpu_seconds = time.monotonic(), 0.0
        while (warmup_count := count_consumed_records()) < record_count * WARMUP_FRACTION and not has_exited(process):
            start_time, start_cpu_seconds = time.monotonic(), get_cpu_seconds(process)
            wait_for_next_poll()
        monitor = UsageMonitor(process)
        start_jit_seconds, has_exited_in_warmup = monitor.jit_seconds, has_exited(process)
        while not has_exited(process):
            monitor.update_usage()
            wait_for_next_poll()
        seconds, total_cpu_seconds = time.monotonic() - start_time, get_cpu_seconds(process)
        if exit_code := process.wait():
            raise RuntimeError(f"the job exited with {exit_code}")
    if has_exited_in_warmup or warmup_count >= record_count:
        raise RuntimeError("the job committed no offset between the warm-up and the end of the input: raise --scale")
    measured_count, jit_seconds = record_count - warmup_count, monitor.jit_seconds - start_jit_seconds
    return Measurement(
        measured_records=measured_count,
        per_cpu_second=round(measured_count / (total_cpu_seconds - start_cpu_seconds - jit_seconds)),
        per_second=round(measured_count / seconds),
        jit_seconds=round(jit_seconds, 2),
        total_cpu_seconds=round(total_cpu_seconds, 2),
        peak_mib=round(monitor.peak_mib),
    )
