"""Time each exact solver's whole fit beside its peers, at an equal or better objective.

Each peer gets its loosest setting that comes within a millionth of our objective.
"""

import argparse
import warnings

import numpy as np
from convex_problems import PROBLEMS, make
from timing import timed

SLACK = 1e-6


def race(problem, settings, best, patience):
    """The fastest setting that reaches the objective; or, once out of patience, a slower bound."""
    for setting, fit in settings.items():  # noqa: B007
        answer, seconds = timed(fit, budget=1e-9)
        excess = np.max(problem.objective(*answer) / best - 1)
        if (excess <= SLACK or seconds > patience) and seconds < 2:
            seconds = min(seconds, timed(fit, budget=0.6)[1])
        if excess <= SLACK or seconds > patience:
            break
    return setting, seconds, excess


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--features", nargs="+", default=["correlated", "heavy"])
    parser.add_argument("--rows", nargs="+", type=float, default=[1, 0.1], help="multiples")
    parser.add_argument("--columns", type=float, default=1, help="a multiple")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn|rehline|statsmodels|skglm|glum|numba")
    for name in options.problems:
        # Imports and compilation are not part of any timing.
        small, _ = make(name, "correlated", 0.05, 0.1)
        for fits in [] if options.alone else small.peers.values():
            next(iter(fits.values()))()
        small.ours()
        for kind in options.features:
            for rows in options.rows:
                problem, X = make(name, kind, rows, options.columns, options.seed)
                answer, ours = timed(problem.ours)
                best = problem.objective(*answer)
                print(f"{name}, {kind}, {X.shape[0]:,} x {X.shape[1]:,}: {1000 * ours:.1f} ms")
                for peer, settings in {} if options.alone else problem.peers.items():
                    target = problem.targets[peer] if rows >= 0.5 else 1
                    setting, seconds, excess = race(problem, settings, best, 3 * target * ours)
                    ratio = f"{'>' if excess > SLACK else ''}{seconds / ours:.1f}x"
                    verdict = "met" if seconds >= target * ours else "MISSED"
                    print(
                        f"    {peer:17}{setting:20}{1000 * seconds:8.0f} ms {ratio:>7}  "
                        f"target {target:<3} {verdict:7} objective {excess:+.0e}",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
