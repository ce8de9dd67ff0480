"""Time adelie on the lasso paths of `solvers.py`. It needs NumPy 1, so an environment of its own:

python benchmarks/adelie_path.py ADELIE_ENVIRONMENT/bin/python
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from timing import timed


def peer(file):
    """Print the time of the loosest tolerance that reaches the stored objectives."""
    import adelie

    stored = np.load(file)
    X, y, strengths, best = (stored[name] for name in ("X", "y", "strengths", "best"))

    def path(tolerance, threads):
        return adelie.grpnet(
            np.asfortranarray(X), adelie.glm.gaussian(y), lmda_path=strengths / 2,
            tol=tolerance, early_exit=False, progress_bar=False, n_threads=threads,
        )  # fmt: skip

    for tolerance in 10.0 ** -np.arange(6, 15):
        runs = [timed(partial(path, tolerance, threads), np.inf, 2) for threads in (1, 2)]
        state, seconds = min(runs, key=lambda run: run[1])
        w = state.betas.toarray()
        risks = np.mean((y[:, None] - X @ w.T - state.intercepts) ** 2, axis=0)
        excess = np.max((risks + strengths * np.abs(w).sum(1)) / best - 1)
        if excess <= 1e-6:
            break
    print(f"adelie, tol={tolerance:g}: {1000 * seconds:.0f} ms, objective {excess:+.0e}")


def main(python):
    from convex_problems import PROBLEMS, features, lasso, lasso_data

    for name in ("lasso_tall", "lasso_wide"):
        for kind in ("correlated", "heavy"):
            X = features(kind, *PROBLEMS[name][1:], np.random.default_rng(0))
            y, strengths = lasso_data(X, np.random.default_rng(1))
            problem = lasso(X, np.random.default_rng(1))
            problem.ours()
            answer, seconds = timed(problem.ours)
            print(f"{name}, {kind}: {1000 * seconds:.0f} ms", flush=True)
            with tempfile.TemporaryDirectory() as folder:
                file = Path(folder, "problem.npz")
                np.savez(file, X=X, y=y, strengths=strengths, best=problem.objective(*answer))
                subprocess.run([python, __file__, "--peer", file], check=True)


if __name__ == "__main__":
    peer(sys.argv[2]) if sys.argv[1] == "--peer" else main(sys.argv[1])
