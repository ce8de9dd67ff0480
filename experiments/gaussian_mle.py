"""OLS is the Gaussian MLE: it beats LAD under Gaussian noise, and loses under heavy tails."""

import numpy as np
from gallery import conclude, panels
from scipy import optimize, stats

import predlearn as pr

ROWS, SAMPLES, FREEDOMS = 100, 80, [1.5, 2, 3, 5, 10, None]


def log_likelihood(parameters, x, y):
    intercept, *coef, log_deviation = parameters
    return stats.norm.logpdf(y, intercept + x @ coef, np.exp(log_deviation)).sum()


def error(world, loss):
    """The median squared error of the coefficients; under heavy tails, OLS's has no mean."""
    fits = (pr.ERM(loss=loss).fit(*world.sample(ROWS, seed)) for seed in range(SAMPLES))
    return np.median([np.sum((model.coef_ - world.coef) ** 2) for model in fits])


X, y = pr.simulators.Linear().sample(ROWS)
model = pr.OLS().fit(X, y)
search = optimize.minimize(lambda p: -log_likelihood(p, X.to_numpy(), y), np.zeros(7))
distance = np.abs(search.x[:-1] - [model.intercept_, *model.coef_]).max()

worlds = [pr.simulators.Linear(**{"noise": "student", "df": df} if df else {}) for df in FREEDOMS]
ols, lad = ([error(world, loss) for world in worlds] for loss in ("squared", "absolute"))
figure, ax = panels()
names = [f"t, {df} df" if df else "Gaussian" for df in FREEDOMS]
ax.plot(names, ols, "o-", label="squared loss (OLS)")
ax.plot(names, lad, "s-", label="absolute loss (LAD)")
ax.set(xlabel="noise", ylabel="median squared error of coefficients", ylim=(0, None))
ax.legend()
claim = (
    f"OLS is within {distance:.0e} of the Gaussian likelihood's maximum; its error is "
    f"{ols[-1] / lad[-1]:.2f} times LAD's under Gaussian noise and {ols[0] / lad[0]:.1f} times "
    f"under t noise with {FREEDOMS[0]} df"
)
conclude(__file__, figure, claim, distance < 1e-5 and ols[-1] < lad[-1] and ols[0] > 2 * lad[0])
