"""What a case is, and the rules by which our side and its peers are timed."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from threadpoolctl import ThreadpoolController
from timing import Finished, timed, timed_with_peak

#: For each suite, its cases by name.
CASES = defaultdict(dict)
TOLERANCES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8)
#: A peer that is this many times slower than the goal asks, short of our result, is not waited for.
PATIENCE = 3


@dataclass
class Case:
    name: str
    build: Callable
    #: For each size, the arguments of ``build``.
    shapes: dict
    #: The command-line options that ``build`` takes, and those that it cannot do without.
    options: list
    needs: list


def case(*shapes, **variants):
    """Register ``build(random, *shape)`` in the suite where it is defined.

    It returns a ``Race``, or yields races, or yields rows of other figures as dicts. Its
    keyword-only parameters get the command-line options of those names. The shapes are a small
    and a large one, or one dict of them by size. Each variant is a name and its leading arguments.
    """
    sizes = shapes[0]
    if not isinstance(sizes, dict):
        sizes = dict(zip(("small", "large"), shapes, strict=False))

    def register(build):
        suite, taken = CASES[build.__module__.split(".")[1]], inspect.getfullargspec(build)
        needs = [name for name in taken.kwonlyargs if name not in (taken.kwonlydefaults or {})]
        for name, arguments in (variants or {build.__name__: ()}).items():
            suite[name] = Case(name, partial(build, *arguments), sizes, taken.kwonlyargs, needs)
        return build

    return register


@dataclass
class Race:
    """Functions without arguments that do the same job."""

    ours: Callable
    #: For each peer one function, or a dict of them from the fastest setting to the most exact.
    peers: dict
    #: How much worse a peer's answer is than ours, as a share; None if there is no result.
    excess: Callable | None = None
    #: The excess that counts as an equal result.
    slack: float = 1e-6
    #: Whether a first run is set apart from the timed ones.
    warm_up: bool = True
    #: Seconds after which a run is not repeated at once.
    budget: float = 0.06
    #: Whether the peer is also tried on one thread, as thread pools can get in each other's way.
    one_thread: bool = True
    #: How many runs of a peer do the job of one run of ours.
    peer_runs: float = 1
    #: The ratio that is aimed at.
    goal: float | None = None
    #: Puts an answer into words for the table.
    describe: Callable | None = None


def by(measure):
    """The excess in something that both sides make small, such as an objective."""
    return lambda ours, theirs: float(np.max(measure(theirs) / measure(ours) - 1))


def difference(ours, theirs):
    """The excess where both sides should give the same numbers."""
    ours, theirs = np.asarray(ours, dtype=float), np.asarray(theirs, dtype=float)
    return float(np.nanmax(np.abs(ours - theirs)) / np.nanmax(np.abs(ours)))


def tolerances(work, values=TOLERANCES):
    """The ladder of ``work(tolerance)``."""
    return {f"tol={value:g}": partial(work, value) for value in values}


@dataclass
class Run:
    name: str
    seconds: float
    peak: float
    work: Callable
    result: str
    #: Whether its result was at least as good as ours, and whether clearly better.
    reached: bool = True
    better: bool = False


def measured(race, name, work, pause, worth_repeating=lambda answer: True):
    answer, seconds, peak = timed_with_peak(work, pause)
    if seconds < race.budget and worth_repeating(answer):
        seconds = min(seconds, timed(work, race.budget, rounds=20, pause=0)[1])
    return answer, Run(name, seconds, peak, work, race.describe(answer) if race.describe else "")


def climb(race, name, settings, answer, limit):
    """The peer at its fastest setting that reaches our result, or the first past ``limit``."""

    def excess(theirs):
        return 0.0 if race.excess is None else race.excess(answer, theirs)

    for setting, work in settings.items():
        label = f"{name}, {setting}" if setting else name
        theirs, run = measured(race, label, work, 0, lambda theirs: excess(theirs) <= race.slack)
        worse = excess(theirs)
        if worse <= race.slack or run.seconds > limit:
            break
    return replace(run, reached=worse <= race.slack, better=worse < -race.slack)


def contest(race, first, ours_only):
    """Our run, and that of the fastest peer. The ``first`` size pays for imports and compiling."""
    peers = {} if ours_only else race.peers
    peers = {name: p if isinstance(p, dict) else {"": p} for name, p in peers.items()}
    if first and race.warm_up:
        for work in (race.ours, *(next(iter(settings.values())) for settings in peers.values())):
            work()

    def again(run):
        return min(run.seconds, timed(run.work, race.budget / 2, 20, pause=0)[1])

    # Idle BLAS threads spin for about this long, but only large inputs have woken them.
    answer, ours = measured(race, "predlearn", race.ours, pause=0.01 if first else 0.15)
    in_process = not isinstance(answer, Finished)
    if in_process:
        # A first run also pays for memory that the process has never touched.
        ours.seconds = again(ours)
    if not peers:
        return ours, None
    runs, limit = {}, PATIENCE * (race.goal or 1) * ours.seconds
    for name, settings in peers.items():
        runs[name] = run = climb(race, name, settings, answer, limit)
        limit = min(limit, run.seconds) if run.reached else limit
    name, peer = min(runs.items(), key=lambda entry: entry[1].seconds)
    if in_process and race.one_thread:
        with thread_pools().limit(limits=1):
            peer.seconds = again(peer)
            if not peer.reached and peer.seconds < limit:
                peer = climb(race, name, peers[name], answer, limit)
    return ours, replace(peer, seconds=race.peer_runs * peer.seconds)


@cache
def thread_pools():
    return ThreadpoolController()
