"""Stop ``predlearn run`` again and again in one way, and check that it ends as an undisturbed run.

    python benchmarks/studies_interrupts.py [SIGKILL] [SIGTERM] [SIGINT] [full] [--jobs 1]

Each stop comes at a random moment after the run has stored something new. ``full`` stands for a
full disk: it limits the size of the files that the run may write.
"""

import argparse
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CONFIG = Path(__file__).parents[1] / "configs/concrete.yaml"
SHORTER = ["split.folds=3", "models.net.solver.lightning.epochs=40"]
FILE_LIMITS = [100, 3_000, 60_000, 200_000]
STOPS = 4


def start(out, jobs, **options):
    command = [sys.executable, "-m", "predlearn", "run", CONFIG, *SHORTER, "--out", out]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*command, f"--jobs={jobs}"], process_group=0, **pipes, **options)


def fits(out):
    return {path.name: path.stat().st_mtime_ns for path in out.glob("fits/*.safetensors")}


def with_signal(out, jobs, name, chance):
    awaited = len(fits(out)) + chance.randint(1, 7)
    process = start(out, jobs, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    while len(fits(out)) < awaited and process.poll() is None:
        time.sleep(0.002)
    time.sleep(chance.uniform(0, 0.1))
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
    if process.returncode:
        sys.exit(printed)
    return (out / "scores.csv").read_bytes()


def disturb(way, out, jobs, expected):
    chance, endings, finished = random.Random(way), [], {}
    for stop in range(STOPS):
        if way == "full":
            process = with_limit(out, jobs, FILE_LIMITS[stop])
        else:
            process = with_signal(out, jobs, way, chance)
        traceback = " and a traceback" * ("Traceback" in process.communicate()[1])
        finished = fits(out) | finished
        endings.append(f"{process.returncode}{traceback} at {len(finished)}")
    same = finish(out, jobs) == expected
    kept = finished.items() <= fits(out).items()
    print(
        f"{way}, jobs={jobs}: exit status {', '.join(endings)} of {len(fits(out))} files; "
        f"same scores.csv: {same}; nothing refitted: {kept}",
        flush=True,
    )
    return same and kept


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", nargs="*", default=["SIGKILL", "SIGTERM", "SIGINT", "full"])
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        expected = finish(Path(scratch, "undisturbed"), jobs=1)
        passed = [disturb(w, Path(scratch, w), arguments.jobs, expected) for w in arguments.ways]
    sys.exit(not all(passed))
