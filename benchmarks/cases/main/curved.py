"""Polynomials, terms, splines, kernels and networks: fitting, tuning and prediction."""

from functools import partial

import numpy as np
import torch
from peers.networks import BATCH, RATE, skorch_network
from races import Race, by, case, difference, tolerances
from simulated import curved_rows
from sklearn import linear_model, svm
from sklearn.base import clone
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import make_scorer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures, SplineTransformer
from torch import nn

import predlearn as pr
from predlearn.data.splits import RowStructure

LOSSES = {
    "squared": lambda y, score: np.mean((y - score) ** 2),
    "absolute": lambda y, score: np.mean(np.abs(y - score)),
    "hinge": lambda y, score: np.mean(np.maximum(0, 1 - y * score)),
    "logistic": lambda y, score: np.mean(np.logaddexp(0, -y * score)),
}
FOR_LABELS = ("hinge", "logistic")


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def held_out(loss, rows, own, peers, slack=0.02):
    """Where the two sides' functions differ in detail, they must do as well on new rows."""
    X, y, X_test, y_test = rows
    fits = {name: partial(model.fit, X, y) for name, model in peers.items()}
    excess = by(lambda model: LOSSES[loss](y_test, scores(model, X_test)))
    return Race(partial(own.fit, X, y), fits, excess, slack)


def search(model, loss, y, grid):
    """A grid search on our folds, by our criterion."""
    folds = RowStructure(len(y), (y > 0).astype(int) if loss in FOR_LABELS else None).folds(5, 0)
    method = "decision_function" if loss in FOR_LABELS else "predict"
    scorer = make_scorer(LOSSES[loss], response_method=method, greater_is_better=False)
    return GridSearchCV(model, grid, cv=folds, scoring=scorer)


def polynomial_models():
    peer = make_pipeline(PolynomialFeatures(3, include_bias=False), linear_model.Ridge(1e-9))
    return pr.ERM({"polynomial": {"degree": 3}}), peer


def basis_models():
    def expand(X):
        return np.column_stack([np.sin(X[:, 0]), np.abs(X[:, 1]), X[:, 0] * X[:, 2], X[:, 3] ** 2])

    own = pr.ERM({"basis": {"terms": ["sin(x0)", "abs(x1)", "x0*x2", "x3^2"]}})
    return own, make_pipeline(FunctionTransformer(expand), linear_model.Ridge(1e-9))


def splines():
    return SplineTransformer(12, knots="quantile", extrapolation="linear", include_bias=False)


def spline_models():
    peer = make_pipeline(splines(), linear_model.RidgeCV(np.geomspace(1e3, 1e-4, 20)))
    return pr.ERM({"spline": {"knots": 14}}), peer


@case((400, 4), (40_000, 10), polynomial=[polynomial_models])
@case((400, 4), (500_000, 4), basis=[basis_models])
@case((400, 4), (30_000, 8), spline_cv=[spline_models])
def expansion(models, random, n, d):
    own, peer = models()
    name = " + ".join(type(step).__name__ for step in peer)
    return held_out("squared", curved_rows(random, n, d), own, {name: peer})


@case((400, 3), (4_000, 6), **{f"spline_{loss}_cv": [loss] for loss in ("absolute", *FOR_LABELS)})
def tuned_spline(loss, random, n, d):
    rows = curved_rows(random, n, d, loss in FOR_LABELS)
    grid = {"C": np.geomspace(1e-2, 1e2, 7)}
    peer = {
        "absolute": search(svm.LinearSVR(tol=1e-2, random_state=0), loss, rows[1], grid),
        "hinge": search(svm.LinearSVC(loss="hinge", tol=0.1, random_state=0), loss, rows[1], grid),
        "logistic": linear_model.LogisticRegressionCV(Cs=grid["C"], scoring="neg_log_loss"),
    }[loss]
    name = f"SplineTransformer + {type(getattr(peer, 'estimator', peer)).__name__}"
    own = pr.ERM({"spline": {"knots": 14}}, loss, {"roughness": {"grid": np.geomspace(1, 1e-6, 7)}})
    return held_out(loss, rows, own, {name: make_pipeline(splines(), peer)})


def machine(loss, d, C=1.0, tol=1e-3):
    """scikit-learn's kernel method for ``C`` times the summed loss plus half the squared norm."""
    if loss == "squared":
        return KernelRidge(0.5 / C, kernel="rbf", gamma=1 / d)
    kind = svm.SVC if loss == "hinge" else partial(svm.SVR, epsilon=0)
    return kind(C=C, gamma=1 / d, tol=tol)


def our_machine(loss, strength):
    # KernelRidge has no intercept.
    return pr.ERM({"kernel": {"intercept": loss != "squared"}}, loss, {"ridge": strength})


KERNEL_LOSSES = ("squared", "hinge", "absolute")


@case((500, 10), (2_000, 20), **{f"kernel_{loss}": [loss] for loss in KERNEL_LOSSES})
def kernel(loss, random, n, d):
    X, y, *_ = curved_rows(random, n, d, loss in FOR_LABELS)
    strength = 0.5 / (3 * n)

    def objective(model):
        if isinstance(model, pr.ERM):
            return model.objective_
        dual, points = model.dual_coef_.ravel(), getattr(model, "support_vectors_", X)
        return LOSSES[loss](y, scores(model, X)) + strength * dual @ rbf_kernel(points) @ dual

    ladder = tolerances(lambda tolerance: machine(loss, d, 3, tolerance).fit(X, y))
    name = type(machine(loss, d)).__name__
    peers = {name: partial(machine(loss, d, 3).fit, X, y) if loss == "squared" else ladder}
    return Race(partial(our_machine(loss, strength).fit, X, y), peers, by(objective))


@case((300, 10), (800, 20), **{f"kernel_{loss}_cv": [loss] for loss in KERNEL_LOSSES})
def tuned_kernel(loss, random, n, d):
    rows = curved_rows(random, n, d, loss in FOR_LABELS)
    inverses = np.geomspace(0.03, 300, 7)
    grid = {"alpha": 0.5 / inverses} if loss == "squared" else {"C": inverses}
    own = our_machine(loss, {"grid": 0.5 / (inverses * 0.8 * n)})
    peer = machine(loss, d)
    peers = {f"GridSearchCV of {type(peer).__name__}": search(peer, loss, rows[1], grid)}
    return held_out(loss, rows, own, peers)


@case((300, 10), (800, 20))
def kernel_logistic_cv(random, n, d):
    rows, inverses = curved_rows(random, n, d, labels=True), np.geomspace(0.03, 300, 7)
    linear = linear_model.LogisticRegressionCV(Cs=inverses, scoring="neg_log_loss")
    peers = {"Nystroem + LogisticRegressionCV": make_pipeline(Nystroem(n_components=n), linear)}
    own = our_machine("logistic", {"grid": 0.5 / (inverses * 0.8 * n)})
    return held_out("logistic", rows, own, peers)


@case((2_000, 10, 100), (20_000, 20, 600))
def kernel_landmarks(random, n, d, landmarks):
    own = pr.ERM({"kernel": {"landmarks": landmarks}}, penalty={"ridge": 0.1 / n})
    peer = make_pipeline(Nystroem(n_components=landmarks, random_state=0), linear_model.Ridge(0.1))
    return held_out("squared", curved_rows(random, n, d), own, {"Nystroem + Ridge": peer}, 0.05)


def kernel_models():
    return our_machine("squared", 1e-3), machine("squared", 10, C=0.5)


@case((1, 10), (30_000, 10), predict_kernel=[kernel_models, True])
@case((1, 10), (100_000, 10), predict_polynomial=[polynomial_models, True])
@case((1, 10), (100_000, 10), predict_spline=[spline_models, False])
def prediction(models, same, random, n, d):
    X, y, *_ = curved_rows(random, 1000, d)
    own, peer = (model.fit(X, y) for model in models())
    new, name = random.standard_normal((n, d)), type(getattr(peer, "steps", [[peer]])[0][-1])
    peers = {name.__name__: partial(peer.predict, new)}
    return Race(partial(own.predict, new), peers, difference if same else None)


def our_network(hypothesis, epochs, loss="squared"):
    solver = {"lightning": {"epochs": epochs, "batch_size": BATCH, "lr": RATE}}
    return pr.ERM(hypothesis, loss, solver=solver)


def perceptrons(layers, epochs, activation="relu"):
    return MLPRegressor(
        hidden_layer_sizes=layers, activation=activation, batch_size=BATCH, max_iter=epochs,
        learning_rate_init=RATE, n_iter_no_change=epochs, random_state=0,
    )  # fmt: skip


MLP = {"mlp": {"width": 64, "depth": 2, "activation": "relu", "recipe": "plain"}}


@case((1_000, 10, 30), (20_000, 30, 8))
def mlp(random, n, d, epochs):
    peers = {"MLPRegressor, equal steps": perceptrons((64, 64), epochs)}
    return held_out("squared", curved_rows(random, n, d), our_network(MLP, epochs), peers, 0.1)


@case((1_000, 10, 30), (20_000, 30, 8))
def perceptron(random, n, d, epochs):
    own = our_network({"perceptron": {"activation": "tanh"}}, epochs)
    peers = {"MLPRegressor, equal steps": perceptrons((1,), epochs, "tanh")}
    return held_out("squared", curved_rows(random, n, d), own, peers, 0.1)


@case((1_000, 10, 20), (15_000, 30, 4))
def resnet(random, n, d, epochs):
    X, y, *test = curved_rows(random, n, d)
    own = our_network({"resnet": {"width": 64, "recipe": "plain"}}, epochs)
    peer = skorch_network(d, epochs)
    rows = X, y.astype(np.float32), *test
    return held_out("squared", rows, own, {"skorch, equal steps": peer}, 0.1)


@case((1, 10), (200_000, 10))
def predict_mlp(random, n, d):
    X, y, *_ = curved_rows(random, 500, d)
    own, peer = (model.fit(X, y) for model in (our_network(MLP, 1), perceptrons((64, 64), 1)))
    new = random.standard_normal((n, d))
    return Race(partial(own.predict, new), {"MLPRegressor": partial(peer.predict, new)})


@case((128, 8, 8), (512, 16, 16))
def conv_resnet(random, n, height, width):
    images = random.random((n, 3, height, width), dtype=np.float32)
    y = images[:, 0].mean((1, 2)) - images[:, 1].mean((1, 2))
    own = our_network({"conv_resnet": {"shift": 0, "flip": False}}, 2)
    network, targets = clone(own).fit(images, y).module_.train(), torch.from_numpy(y)
    inputs = torch.from_numpy(images)

    def loop():
        optimizer = torch.optim.AdamW(network.requires_grad_().parameters(), RATE)
        for _ in range(2):
            for rows in torch.randperm(n).split(BATCH):
                optimizer.zero_grad()
                nn.functional.mse_loss(network(inputs[rows]).float(), targets[rows]).backward()
                optimizer.step()

    return Race(partial(own.fit, images, y), {"a torch loop on the same module": loop})
