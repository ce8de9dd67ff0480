"""adelie needs NumPy 1, so this runs in an environment of its own."""

from functools import partial

import numpy as np
from timing import timed


def fastest_path(file):
    """The loosest tolerance that reaches the stored objectives, its time, and its excess."""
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
    return float(tolerance), seconds, float(excess)
