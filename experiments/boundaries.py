"""A linear classifier finds a straight boundary; a curved one needs a richer hypothesis."""

import numpy as np
from gallery import conclude, panels

import predlearn as pr

worlds = {"half space": pr.simulators.HalfSpace(), "circle": pr.simulators.Circle(sharpness=5.0)}
figure, axes = panels(2, 2, sharex=True, sharey=True)
across, up = np.meshgrid(*[np.linspace(-3.5, 3.5, 120)] * 2)
excess = {}
for row, (truth, world) in zip(axes, worlds.items(), strict=True):
    X, y = world.sample(600)
    probability = world.regression_function(np.c_[across.ravel(), up.ravel()])
    for ax, hypothesis in zip(row, ("linear", "kernel"), strict=True):
        model = pr.ERM(hypothesis, "logistic").fit(X, y)
        excess[truth, hypothesis] = found = world.excess_risk(model)
        pr.plots.decision_boundary(model, X[:250], y[:250], ax=ax)
        ax.contour(across, up, probability.reshape(up.shape), [0.5], colors="k", linestyles="--")
        ax.set(xlim=(-2.4, 2.4), ylim=(-2.4, 2.4))
        ax.set_title(f"{hypothesis} on the {truth}: excess error {found:.4f}")
        ax.label_outer()
missed = excess.pop(("circle", "linear"))
claim = (
    f"a line errs {missed:.3f} more than the Bayes rule on the circle; the other three fits, at "
    f"most {max(excess.values()):.3f} more"
)
conclude(__file__, figure, claim, missed > 0.2 and max(excess.values()) < 0.02)
