"""With more features than rows, OLS interpolates the noise, and a ridge mends it."""

import numpy as np
from gallery import conclude, panels

import predlearn as pr

ROWS, FEATURES, SAMPLES = 60, 70, 10
STRENGTHS = np.geomspace(1e-4, 100, 13)
world = pr.simulators.Linear(FEATURES, scale=5.0)
samples = [world.sample(ROWS, seed) for seed in range(SAMPLES)]


def risks(ridge):
    """The mean training risk and the mean true risk."""
    models = [pr.OLS(ridge).fit(*sample) for sample in samples]
    training = np.mean([m.risk(*sample) for m, sample in zip(models, samples, strict=True)])
    return training, world.bayes_risk() + np.mean([world.excess_risk(m, rows=2000) for m in models])


training, true = np.transpose([risks(strength) for strength in STRENGTHS])
(interpolated, ols), (_, tuned) = risks(0), risks("cv")
figure, ax = panels()
ax.semilogx(STRENGTHS, true, "o-", label="true risk")
ax.semilogx(STRENGTHS, training, "s-", label="training risk")
ax.axhline(ols, color="C3", linestyle=":", label="true risk of OLS")
ax.axhline(tuned, color="C2", linestyle=":", label='true risk of ridge="cv"')
ax.axhline(world.bayes_risk(), color="black", linestyle="--", linewidth=1, label="Bayes risk")
ax.set(xlabel="ridge strength", ylabel="risk", title=f"{ROWS} rows, {FEATURES} features")
ax.legend(loc="upper right", bbox_to_anchor=(1, 0.93))
claim = (
    f"OLS has a training risk of {interpolated:.0e} and a true risk of {ols:.0f}; a tuned ridge "
    f"has a true risk of {tuned:.0f}"
)
conclude(__file__, figure, claim, interpolated < 1e-12 and tuned < 0.6 * ols)
