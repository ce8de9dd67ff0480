"""On separable data, gradient descent turns towards the hard margin (Soudry et al., 2018)."""

import warnings

import numpy as np
from gallery import conclude, panels
from sklearn.svm import SVC

import predlearn as pr

STEPS = [1, 10, 100, 1000, 10_000]
X = np.random.default_rng(0).normal(size=(100, 2)) @ [[1.0, 1.2], [0.0, 0.6]]
X = X[np.abs(X[:, 0]) > 0.3]
y = np.sign(X[:, 0])
# With each row's mirror image, the widest margin passes through the origin.
hard = SVC(kernel="linear", C=1e8, tol=1e-9).fit(np.r_[X, -X], np.r_[y, -y]).coef_[0]


def descend(steps):
    solver = {"lightning": {"optimizer": "sgd", "lr": 1.0, "epochs": steps}}
    model = pr.ERM({"linear": {"intercept": False}}, "logistic", solver=solver, standardize=False)
    # It warns that the weights grow without end. Only their direction settles.
    with warnings.catch_warnings(action="ignore", category=pr.FitWarning):
        return model.fit(X, y).coef_


weights = np.array([descend(steps) for steps in STEPS])
norms = np.linalg.norm(weights, axis=1)
angles = np.degrees(np.arccos(weights @ hard / norms / np.linalg.norm(hard)))

figure, (plane, turning) = panels(2)
plane.scatter(*X.T, 10, np.where(y > 0, "0.2", "0.7"))
for steps, (a, b) in zip(STEPS[::2], weights[::2], strict=True):
    plane.axline((0, 0), (-b, a), color=f"C{STEPS.index(steps) // 2}", label=f"step {steps:,}")
plane.axline((0, 0), (-hard[1], hard[0]), color="black", linestyle="--", label="hard margin")
plane.set(xlim=(-3, 3), ylim=(-3, 3), xlabel="x0", ylabel="x1")
plane.legend(loc="lower right", frameon=True)
turning.semilogx(STEPS, angles, "o-")
turning.set(xlabel="steps", ylabel="angle to the hard margin, degrees", ylim=(0, None))
claim = (
    f"the angle to the hard margin falls from {angles[0]:.0f} to {angles[-1]:.1f} degrees, while "
    f"the norm grows from {norms[0]:.1f} to {norms[-1]:.0f}"
)
# The angle falls only as 1 / log(steps).
holds = (np.diff(angles) < 0).all() and (np.diff(norms) > 0).all() and angles[-1] < angles[0] / 4
conclude(__file__, figure, claim, holds)
