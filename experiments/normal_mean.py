"""For a normal mean, more rows shrink the confidence interval to 0, but not the prediction's."""

import numpy as np
from gallery import conclude, panels
from scipy import stats

import predlearn as pr

MEAN, SIZES = 2.0, np.geomspace(5, 10_000, 30).astype(int)
y = np.random.default_rng(0).normal(MEAN, 1.0, SIZES[-1])
# A column of ones, and no other intercept, makes the one coefficient the mean.
models = [pr.OLS(intercept=False).fit(np.ones((size, 1)), y[:size]) for size in SIZES]
inference = np.array([m.summary("classical").table.iloc[0][["ci_low", "ci_high"]] for m in models])
prediction = np.array([m.predict_interval([[1.0]])[0] for m in models])

figure, ax = panels()
ax.fill_between(SIZES, *prediction.T, alpha=0.25, label="95% interval for the next draw")
ax.fill_between(SIZES, *inference.T, alpha=0.7, label="95% interval for the mean")
ax.axhline(MEAN, color="black", linestyle="--", linewidth=1, label="true mean")
ax.set(xlabel="rows", ylabel="y", xscale="log", ylim=(-1, 6))
ax.legend(loc="upper right")
for_mean, for_draw = np.ptp(inference[-1]) / 2, np.ptp(prediction[-1]) / 2
limit = stats.norm.ppf(0.975)
claim = (
    f"with {SIZES[-1]:,} rows the mean is known to ±{for_mean:.4f}, which is 1.96/√n, and the "
    f"next draw to ±{for_draw:.2f}"
)
holds = np.allclose([for_mean * SIZES[-1] ** 0.5, for_draw], limit, rtol=0.03)
conclude(__file__, figure, claim, holds)
