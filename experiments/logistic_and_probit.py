"""Logistic and probit fits differ in the scale of their scores, and hardly in probabilities."""

import numpy as np
from gallery import conclude, panels
from scipy import special

import predlearn as pr

X, y = pr.simulators.HalfSpace(features=4, sharpness=1.5).sample(2000)
logistic, probit = (pr.ERM(loss=loss).fit(X, y) for loss in ("logistic", "probit"))
ratios = logistic.coef_ / probit.coef_
ours, theirs = logistic.predict_proba(X)[:, 1], probit.predict_proba(X)[:, 1]

figure, (links, differences) = panels(2)
score = np.linspace(-5, 5, 201)
links.plot(score, special.expit(score), label="logistic")
links.plot(score, special.ndtr(score), label="probit")
links.plot(
    score, special.ndtr(score / ratios.mean()), "k:", label=f"probit of score/{ratios.mean():.2f}"
)
links.set(xlabel="score", ylabel="probability of +1")
links.legend()
differences.scatter(ours, theirs - ours, 4)
differences.axhline(0, color="black", linewidth=0.8)
differences.set(xlabel="logistic fit's probability", ylabel="probit fit's minus logistic fit's")
largest = np.abs(theirs - ours).max()
claim = (
    f"logistic coefficients are {ratios.min():.2f} to {ratios.max():.2f} times probit's, and no "
    f"probability differs by more than {largest:.3f}"
)
conclude(__file__, figure, claim, 1.6 < ratios.min() <= ratios.max() < 1.9 and largest < 0.025)
