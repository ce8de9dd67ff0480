"""How every benchmark here measures time and memory. It needs the standard library alone."""

import ctypes
import json
import math
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


def timed(work, budget=1.0, rounds=5, pause=0.15):
    """The answer, and the best time of up to ``rounds`` runs, which end once past ``budget``."""
    # Idle BLAS threads spin for a while, which would slow whoever comes next.
    time.sleep(pause)
    times = []
    while not times or (len(times) < rounds and sum(times) < budget):
        started = time.perf_counter()
        answer = work()
        times.append(time.perf_counter() - started)
    return answer, min(times)


@dataclass
class Finished:
    """What a command printed, and its peak memory in bytes."""

    output: str
    peak: float


def run_command(*arguments, folder=None, status=0):
    """Run a command that must end with this exit ``status``."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(arguments, cwd=folder, stdout=output, stderr=errors)
        peak = math.nan
        # A child's ru_maxrss starts at its parent's size, so its own mark is read while it lives.
        while process.poll() is None:
            peak = _resident("VmHWM", process.pid) or peak
            time.sleep(0.003)
        output.seek(0)
        errors.seek(0)
        if process.returncode != status:
            raise RuntimeError(f"{arguments} ended with {process.returncode}: {errors.read()}")
        return Finished(output.read(), peak)


def call(python, function, *arguments):
    """``function(*arguments)`` in a new process of this interpreter. Values travel as JSON."""
    code = (
        f"import json, sys; sys.path.insert(0, {str(Path(__file__).parent)!r}); "
        f"from {function.__module__} import {function.__name__} as function; "
        "print('\\n' + json.dumps(function(*json.loads(sys.argv[1]))))"
    )
    printed = run_command(python, "-c", code, json.dumps(arguments)).output
    return json.loads(printed.splitlines()[-1])


def timed_with_peak(work, pause=0.15):
    """One run's answer, its time, and the bytes that it adds at its peak (NaN outside Linux)."""
    before = math.nan
    with suppress(OSError, AttributeError):
        # Memory that the allocator has kept from earlier work would hide what this work needs.
        ctypes.CDLL("libc.so.6").malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before = _resident("VmRSS")
    answer, seconds = timed(work, rounds=1, pause=pause)
    peak = answer.peak if isinstance(answer, Finished) else max(_resident("VmHWM") - before, 0)
    return answer, seconds, peak


def _resident(field, process="self"):
    with suppress(OSError):
        for line in Path(f"/proc/{process}/status").read_text().splitlines():
            if line.startswith(field):
                return 1024 * int(line.split()[1])
    return 0
