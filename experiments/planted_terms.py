"""Whether ``explain`` finds planted terms, invents none, and gives intervals that cover."""

import argparse

import numpy as np
import pandas as pd

import predlearn as pr

COLUMNS, FRESH_ROWS = 10, 20_000
CURVES = [lambda x: 1.5 * np.sin(2 * x), lambda x: 1.6 * np.abs(x), lambda x: 2.5 * (x > 0.5)]
SURFACES = [
    lambda a, b: a * b,
    lambda a, b: 1.3 * a * np.tanh(2 * b),
    lambda a, b: abs(a - b) * 1.5,
]
#: The least share of runs that find both terms, the least coverage, and the most false reports.
FOUND, COVERED, INVENTED = 0.9, 0.88, 0.07


def one_run(seed, rows, correlation, planted):
    """Whether the first terms are right (none, if nothing is planted), and the interval covers."""
    random = np.random.default_rng([seed, rows, planted])
    x = random.normal(size=(rows + FRESH_ROWS, COLUMNS + 1))
    x = np.sqrt(1 - correlation) * x[:, 1:] + np.sqrt(correlation) * x[:, :1]
    y = x @ random.normal(0, 0.5, COLUMNS) + random.normal(size=len(x))
    a, b, c = random.permutation(COLUMNS)[:3]
    if planted:
        y += CURVES[seed % 3](x[:, a]) + SURFACES[seed // 3 % 3](x[:, b], x[:, c])
    X, fresh = pd.DataFrame(x[:rows]).add_prefix("x"), pd.DataFrame(x[rows:]).add_prefix("x")
    why = pr.explain(pr.ERM("resnet"), X, y[:rows], seed=seed, refit=planted)
    if why.table.empty or not planted:
        return why.table.empty != planted, None
    right = set(why.table["term"][:2]) == {f"s(x{a})", f"s(x{min(b, c)}, x{max(b, c)})"}
    models = why.study.models["linear"], why.study.models["resnet"], why.model
    linear, network, terms = (model.risk(fresh, y[rows:]) for model in models)
    last = why.table.iloc[-1]
    return right, last["ci_low"] <= (linear - terms) / (linear - network) <= last["ci_high"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=36)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=100)
    options, missed, intervals = parser.parse_args(), False, []
    for correlation, planted in ((0.0, True), (0.5, True), (0.5, False)):
        seeds = range(options.seed, options.seed + options.runs)
        runs = [one_run(seed, options.rows, correlation, planted) for seed in seeds]
        right = sum(own for own, _ in runs)
        if planted:
            covered = [own for _, own in runs if own is not None]
            found = f"both terms first in {right}; {sum(covered)} of {len(covered)} intervals cover"
            missed |= right < FOUND * len(runs)
            intervals += covered
        else:
            found = f"a linear truth gets a term in {len(runs) - right}"
            missed |= len(runs) - right > INVENTED * len(runs)
        print(f"Correlation {correlation}, {len(runs)} runs: {found}", flush=True)
    if missed or sum(intervals) < COVERED * len(intervals):
        raise SystemExit("A target is missed.")
