"""Leave-one-out risk from one fit follows that of a refit for every row, on a real table."""

import numpy as np
from gallery import conclude, panels

import predlearn as pr

STRENGTHS = np.geomspace(1e-3, 1, 7)
X, y = pr.datasets.load("penguins", target="sex")
models = [pr.ERM("linear", "logistic", {"ridge": strength}).fit(X, y) for strength in STRENGTHS]
approximate, refitted = (
    np.array([pr.differentiable.leave_one_out(model, X, y, refit=count).risk for model in models])
    for count in (0, len(y))
)
training = np.array([model.risk(X, y) for model in models])

figure, ax = panels()
ax.semilogx(STRENGTHS, approximate - training, label="approximate, from one fit")
ax.semilogx(STRENGTHS, refitted - training, "o", label=f"exact, from {len(y)} refits")
ax.set(xlabel="ridge strength", ylabel="leave-one-out minus training log loss", ylim=(0, None))
ax.legend()
worst = np.abs(approximate / refitted - 1).max()
claim = f"the approximate leave-one-out risk is within {worst:.3%} of refitting at every strength"
conclude(__file__, figure, claim, worst < 0.01)
