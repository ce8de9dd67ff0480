"""Stop ``predlearn run`` again and again in one way, and check that it ends as an undisturbed run.

Each stop comes at a random moment after the run has stored something new. ``full`` stands for a
full disk: it limits the size of the files that the run may write.
"""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

from races import case

CONFIG = Path(__file__).parents[2] / "configs/concrete.yaml"
SHORTER = ["split.folds=3", "models.net.solver.lightning.epochs=40"]
FILE_LIMITS = [100, 3_000, 60_000, 200_000]
WAYS = {way: [way, 1] for way in ("SIGKILL", "SIGTERM", "SIGINT", "full")}


def start(out, jobs, **options):
    command = [sys.executable, "-m", "predlearn", "run", CONFIG, *SHORTER, "--out", out]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*command, f"--jobs={jobs}"], process_group=0, **pipes, **options)


def fits(out):
    return {path.name: path.stat().st_mtime_ns for path in out.glob("fits/*.safetensors")}


def with_signal(out, jobs, name, random):
    awaited = len(fits(out)) + random.integers(1, 8)
    process = start(out, jobs, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    while len(fits(out)) < awaited and process.poll() is None:
        time.sleep(0.002)
    time.sleep(random.uniform(0, 0.1))
    if process.poll() is None:
        # Ctrl-C reaches the workers too; a kill reaches the parent alone.
        (os.killpg if name == "SIGINT" else os.kill)(process.pid, signal.Signals[name])
    return process


def with_limit(out, jobs, limit):
    return start(
        out, jobs, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    )


def finish(out, jobs):
    process = start(out, jobs)
    printed = process.communicate()[1]
    assert process.returncode == 0, printed
    return (out / "scores.csv").read_bytes()


@case({"all": ()}, **WAYS, SIGINT_workers=["SIGINT", 2])
def disturb(way, jobs, random):
    expected, out = finish(Path("undisturbed"), jobs=1), Path("disturbed")
    endings, finished = [], {}
    for limit in FILE_LIMITS:
        if way == "full":
            process = with_limit(out, jobs, limit)
        else:
            process = with_signal(out, jobs, way, random)
        traceback = " and a traceback" * ("Traceback" in process.communicate()[1])
        finished = fits(out) | finished
        endings.append(f"{process.returncode}{traceback} at {len(finished)}")
    same = finish(out, jobs) == expected
    kept = finished.items() <= fits(out).items()
    yield {
        "Way": way, "Jobs": jobs, "Exit status": f"{', '.join(endings)} of {len(fits(out))} files",
        "Same scores.csv": same, "Nothing refitted": kept,
    }  # fmt: skip
    assert same and kept
