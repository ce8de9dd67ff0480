"""Runs the experiments that draw the gallery, and holds what they share.

    python experiments/gallery.py [NAME ...]

Each experiment draws one figure and checks one claim. Figures go to docs/figures, or to the folder
in PREDLEARN_FIGURES. The exit status is 1 if a claim fails.
"""

import os
import runpy
import sys
import time
from pathlib import Path

from matplotlib import cycler, rcParams
from matplotlib.figure import Figure

from predlearn.reporting.style import COLOURS

HERE = Path(__file__).resolve().parent
NAMES = [
    "margin_losses", "mean_and_median", "overfitting", "wide_ridge", "gaussian_mle", "normal_mean",
    "surrogates", "boundaries", "logistic_and_probit", "engineered_features", "leave_one_out",
    "feature_ridges", "implicit_bias", "fairness", "double_descent", "crossover", "cats_and_dogs",
]  # fmt: skip
STYLE = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "legend.frameon": False,
    "legend.fontsize": "small",
}


def panels(columns=1, rows=1, **options):
    """A new figure and its axes."""
    rcParams.update(STYLE)
    size = (max(6.0, 4.2 * columns), 3.4 * rows)
    figure = Figure(size, dpi=90, layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def conclude(script, figure, claim, holds):
    """Save the figure under the script's name, and fail unless the claim holds."""
    folder = Path(os.environ.get("PREDLEARN_FIGURES", HERE.parent / "docs" / "figures"))
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / f"{Path(script).stem}.png", metadata={"Software": None})
    if not holds:
        sys.exit(f"FAILED: {claim}")
    print(f"holds: {claim}")


def main(names):
    if unknown := [name for name in names if name not in NAMES]:
        sys.exit(f"Unknown experiment {unknown[0]!r}. Known: {', '.join(NAMES)}.")
    failed = []
    for name in names or NAMES:
        print(name, flush=True)
        started = time.perf_counter()
        try:
            runpy.run_path(str(HERE / f"{name}.py"), run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                print(stop.code)
                failed.append(name)
        print(f"{time.perf_counter() - started:.1f} s\n", flush=True)
    if failed:
        sys.exit(f"Claims that failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main(sys.argv[1:])
