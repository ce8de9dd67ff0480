"""Where the hypothesis holds the Bayes rule, every surrogate loss approaches it."""

import numpy as np
from gallery import conclude, panels

import predlearn as pr

SIZES, SAMPLES = [100, 300, 1000, 3000, 10_000], 8
LOSSES = ["logistic", "probit", "hinge", "squared_margin", "smooth_zero_one"]
world = pr.simulators.HalfSpace(features=5, sharpness=2.0)


def excess(loss, rows):
    # The ridge gives a small sample a finite solution, and fades as rows are added.
    model = pr.ERM("linear", loss, {"ridge": 0.1 / rows})
    fits = (model.fit(*world.sample(rows, seed)) for seed in range(SAMPLES))
    return np.mean([world.excess_risk(fitted) for fitted in fits])


curves = np.array([[excess(loss, rows) for rows in SIZES] for loss in LOSSES])
figure, ax = panels()
for loss, curve, marker in zip(LOSSES, curves, "osv^D", strict=True):
    ax.loglog(SIZES, curve, marker=marker, markerfacecolor="none", label=loss)
ax.set(xlabel="rows", ylabel=f"error rate above the Bayes risk of {world.bayes_risk():.3f}")
ax.legend()
claim = (
    f"each loss's excess error falls from at least {curves[:, 0].min():.3f} with {SIZES[0]} rows "
    f"to at most {curves[:, -1].max():.4f} with {SIZES[-1]:,}"
)
conclude(__file__, figure, claim, (curves[:, -1] < curves[:, 0] / 10).all())
