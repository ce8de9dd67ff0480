"""Time every public feature beside its fastest peer, and print the ratios, the worst first.

    python benchmarks/everything.py [NAME ...] [--size small] [--list]

A case runs if its name contains one of the names given. A ratio above 1 is in predlearn's favour.
"""

import argparse
import cProfile
import functools
import importlib
import logging
import math
import os
import pstats
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass, replace

import numpy as np
from races import CASES
from threadpoolctl import ThreadpoolController
from timing import Finished, timed, timed_with_peak

MODULES = ["linear", "curved", "tables", "statistics", "studies", "commands"]
SIZES = ["small", "large"]
#: Seconds after which a run is not repeated at once.
BUDGET = 0.06
#: A peer that is this many times slower before it reaches our result is not waited for.
PATIENCE = 3


@dataclass
class Run:
    name: str
    seconds: float
    peak: float
    work: Callable
    #: Whether its result was at least as good as ours, and whether clearly better.
    reached: bool = True
    better: bool = False


def measured(name, work, pause, worth_repeating=lambda answer: True):
    answer, seconds, peak = timed_with_peak(work, pause)
    if seconds < BUDGET and worth_repeating(answer):
        seconds = min(seconds, timed(work, BUDGET, rounds=20, pause=0)[1])
    return answer, Run(name, seconds, peak, work)


def climb(race, name, settings, answer, limit):
    """The peer at its fastest setting that reaches our result, or the first past ``limit``."""

    def excess(theirs):
        return 0.0 if race.excess is None else race.excess(answer, theirs)

    for setting, work in settings.items():
        label = f"{name}, {setting}" if setting else name
        theirs, run = measured(label, work, 0, lambda theirs: excess(theirs) <= race.slack)
        worse = excess(theirs)
        if worse <= race.slack or run.seconds > limit:
            break
    return replace(run, reached=worse <= race.slack, better=worse < -race.slack)


def contest(race, first):
    """Our run, and that of the fastest peer. The ``first`` size pays for imports and compiling."""
    peers = {name: p if isinstance(p, dict) else {"": p} for name, p in race.peers.items()}
    if first and race.warm_up:
        for work in (race.ours, *(next(iter(settings.values())) for settings in peers.values())):
            work()
    # Idle BLAS threads spin for about this long, but only large inputs have woken them.
    pause = 0.01 if first else 0.15
    answer, ours = measured("predlearn", race.ours, pause)
    in_process = not isinstance(answer, Finished)
    if in_process:
        # A first run also pays for memory that the process has never touched.
        ours.seconds = min(ours.seconds, timed(ours.work, BUDGET / 2, 20, pause=0)[1])
    runs, limit = {}, PATIENCE * ours.seconds
    for name, settings in peers.items():
        runs[name] = run = climb(race, name, settings, answer, limit)
        limit = min(limit, run.seconds) if run.reached else limit
    name, peer = min(runs.items(), key=lambda entry: entry[1].seconds)
    if in_process:
        # Thread pools can get in each other's way, so the peer also has a go without them.
        with thread_pools().limit(limits=1):
            peer.seconds = min(peer.seconds, timed(peer.work, BUDGET / 2, 20, pause=0)[1])
            if not peer.reached and peer.seconds < limit:
                peer = climb(race, name, peers[name], answer, limit)
    return ours, peer


@functools.cache
def thread_pools():
    return ThreadpoolController()


def row(name, shape, ours, peer):
    ratio = peer.seconds / ours.seconds
    cells = [
        f"{'' if peer.reached else '>'}{ratio:.{3 if ratio < 0.01 else 2 if ratio < 1 else 1}f}",
        name,
        " x ".join(f"{size:,}" for size in shape),
        *(f"{1000 * run.seconds:,.{2 if run.seconds < 0.01 else 0}f}" for run in (ours, peer)),
        *("" if math.isnan(run.peak) else f"{run.peak / 1e6:,.0f}" for run in (ours, peer)),
        peer.name + " (better result)" * peer.better + " (worse result)" * (not peer.reached),
    ]
    return ratio, line(cells)


def line(cells):
    forms = [">6", "<22", "<18", ">7", ">7", ">5", ">7", ""]
    return "| " + " | ".join(map(format, cells, forms)) + " |"


def profile(race):
    race.ours()
    with cProfile.Profile() as profiler:
        race.ours()
    pstats.Stats(profiler).strip_dirs().sort_stats("cumulative").print_stats(45)


def main():
    for module in MODULES:
        importlib.import_module(f"cases_{module}")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--size", choices=SIZES)
    parser.add_argument("--seed", type=int, default=8128)
    parser.add_argument("--list", action="store_true", help="print the names of the cases")
    parser.add_argument("--profile", action="store_true", help="profile our side instead")
    options = parser.parse_args()
    if unknown := [part for part in options.names if not any(part in name for name in CASES)]:
        parser.error(f"no case matches {unknown[0]!r}; --list shows them")
    names = [name for name in CASES if any(part in name for part in options.names)]
    if options.list:
        print("\n".join(names))
        return
    # Peers warn at the loose settings that the ladders start from; our own warnings stay.
    warnings.simplefilter("ignore")
    warnings.simplefilter("default", importlib.import_module("predlearn").FitWarning)
    os.environ["PYTHONWARNINGS"] = "ignore"
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    rows = []
    for name in names:
        build, shapes = CASES[name]
        wanted = [s for size, s in zip(SIZES, shapes, strict=False) if options.size in (None, size)]
        for shape in wanted:
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                race = build(np.random.default_rng(options.seed), *shape)
                if options.profile:
                    profile(race)
                    continue
                rows.append(row(name, shape, *contest(race, first=shape is wanted[0])))
            print(rows[-1][1], file=sys.stderr, flush=True)
    if rows:
        print("\n" + line(["Ratio", "Case", "Shape", "ms", "Peer ms", "MB", "Peer MB", "Peer"]))
        print("|---:|---|---|---:|---:|---:|---:|---|")
        print("\n".join(text for _, text in sorted(rows)))


if __name__ == "__main__":
    main()
