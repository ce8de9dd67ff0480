"""With the degree, the training risk only falls, and the true risk turns up again."""

import numpy as np
import pandas as pd
from gallery import conclude, panels

import predlearn as pr

ROWS, SAMPLES, DEGREES = 25, 20, np.arange(1, 16)
world = pr.simulators.Sine()
training, true = np.empty((2, SAMPLES, len(DEGREES)))
for seed in range(SAMPLES):
    X, y = world.sample(ROWS, seed)
    for place, degree in enumerate(DEGREES):
        model = pr.ERM({"polynomial": {"degree": degree}}).fit(X, y)
        training[seed, place] = model.risk(X, y)
        true[seed, place] = world.bayes_risk() + world.excess_risk(model, rows=2000)

figure, (fits, risks) = panels(2)
X, y = world.sample(ROWS)
grid = pd.DataFrame({"x0": np.linspace(-1, 1, 400)})
for degree in (1, 3, 15):
    model = pr.ERM({"polynomial": {"degree": degree}}).fit(X, y)
    fits.plot(grid["x0"], model.predict(grid), label=f"degree {degree}")
fits.plot(grid["x0"], world.regression_function(grid), "k--", linewidth=1, label="truth")
fits.scatter(X["x0"], y, 12, color="black", zorder=3)
fits.set(xlabel="x", ylabel="y", ylim=(-2, 2), title=f"One sample of {ROWS} rows")
fits.legend(loc="upper left")
typical = np.median(true, axis=0)
risks.semilogy(DEGREES, typical, "o-", label="true risk")
risks.semilogy(DEGREES, np.median(training, axis=0), "s-", label="training risk")
risks.axhline(world.bayes_risk(), color="black", linestyle="--", linewidth=1, label="Bayes risk")
risks.set(xlabel="degree", xticks=DEGREES[::2], ylabel="risk", title=f"Median of {SAMPLES} samples")
risks.legend()
best = typical.argmin()
claim = (
    f"the training risk never rises with the degree; the true risk is {typical[best]:.3f} at "
    f"degree {DEGREES[best]} and {typical[-1]:,.0f} at degree {DEGREES[-1]}"
)
holds = (np.diff(training) < 1e-9).all() and best > 0 and typical[-1] > 10 * typical[best]
conclude(__file__, figure, claim, holds)
