"""One ridge strength for each feature, tuned by gradient, beats a shared one on a sparse truth."""

import numpy as np
from gallery import conclude, panels

import predlearn as pr

ROWS, SAMPLES = 100, 10
world = pr.simulators.Sparse(features=30, active=4, scale=2.0)
samples = [world.sample(ROWS, seed) for seed in range(SAMPLES)]
tunings = [pr.differentiable.tune_ridge(pr.OLS(), *sample) for sample in samples]
models = {
    "one ridge": [pr.OLS("cv").fit(*sample) for sample in samples],
    "a ridge each": [tuning.model for tuning in tunings],
    "lasso": [pr.ERM(penalty={"lasso": "cv"}).fit(*sample) for sample in samples],
}
excess = np.array([[world.excess_risk(model) for model in fits] for fits in models.values()])

figure, (strengths, risks) = panels(2)
first = tunings[0]
for name, chosen in (("active", world.coef != 0), ("noise", world.coef == 0)):
    strengths.semilogy(np.flatnonzero(chosen), first.strengths[chosen], "o", label=name)
strengths.axhline(first.shared, color="black", linestyle="--", linewidth=1, label="shared")
strengths.set(xlabel="feature", ylabel="ridge strength", title="One sample")
strengths.set_ylim(0.03, 20)
strengths.legend(loc="lower right", ncols=3, frameon=True)
risks.plot(list(models), excess, "o-", color="0.7", linewidth=0.8, markersize=3)
risks.plot(list(models), excess.mean(1), "o", markersize=9)
risks.set(ylabel="excess risk", xlim=(-0.4, 2.4), ylim=(0, None))
risks.set_title(f"{SAMPLES} samples, and their mean")
shared, each, lasso = excess.mean(1)
claim = (
    f"excess risk is {shared:.2f} with one ridge and {each:.2f} with one each; the lasso has "
    f"{lasso:.2f}"
)
conclude(__file__, figure, claim, each < 0.9 * shared)
