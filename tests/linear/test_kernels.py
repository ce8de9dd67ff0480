"""Kernels in dual form, against CVXPY, scikit-learn and the same problems on features."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
import torch
from safetensors import safe_open
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, SVR

import predlearn as pr
from predlearn.hypotheses import kernel
from predlearn.linear.kernels import kinked, matrix, objective, solver
from predlearn.solvers import auto

GAMMA = 0.3
LOSSES = {
    "hinge": lambda y, score: cp.pos(1 - cp.multiply(y, score)),
    "logistic": lambda y, score: cp.logistic(-cp.multiply(y, score)),
    "absolute": lambda y, score: cp.abs(y - score),
    "quantile": lambda y, score: cp.maximum(0.8 * (y - score), -0.2 * (y - score)),
    "squared": lambda y, score: cp.square(y - score),
}
NAMED = {"hinge": "interior_point", "absolute": "interior_point"}


@pytest.fixture(autouse=True)
def small_problems_in_dual_form(monkeypatch):
    """Lower the sizes from which each method starts, and let no other solver step in."""
    monkeypatch.setattr(kernel, "_PROBE", 30)
    monkeypatch.setattr(kinked, "_WORKING_SET", 32)
    monkeypatch.setattr(auto, "LANDMARKS", 0)


def rows(count, loss="squared", columns=4):
    random = np.random.default_rng(count)
    X = random.normal(size=(count, columns))
    y = np.sin(2 * X[:, 0]) + X[:, 0] * X[:, -1] + 0.3 * random.normal(size=count)
    return X, np.sign(y) if loss in ("hinge", "logistic") else y, random.uniform(0.2, 3, count)


def machine(loss, ridge, settings=None, **arguments):
    loss = {"quantile": {"tau": 0.8}} if loss == "quantile" else loss
    hypothesis = {"kernel": {"gamma": GAMMA, **(settings or {})}}
    return pr.ERM(hypothesis, loss, {"ridge": ridge}, standardize=False, **arguments)


def on_features(model):
    """The same model under a solver by name, which takes the kernel's features."""
    return pr.ERM(**model.get_params() | {"solver": NAMED.get(model.loss, "newton")})


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("loss", LOSSES)
def test_the_minimum_is_that_of_cvxpy(loss, intercept):
    X, y, weight = rows(70, loss)
    X[1] = X[0]
    model = machine(loss, 1e-3, {"intercept": intercept}).fit(X, y, weight)
    values, vectors = np.linalg.eigh(rbf_kernel(X, gamma=GAMMA))
    w, b = cp.Variable(len(X)), cp.Variable() if intercept else 0
    score = vectors * np.sqrt(values.clip(0)) @ w + b
    total = weight / weight.sum() @ LOSSES[loss](y, score) + 1e-3 * cp.sum_squares(w)
    least = cp.Problem(cp.Minimize(total)).solve(cp.CLARABEL)
    assert (model.result_.solver, model.result_.status) == ("dual", "optimal")
    assert model.objective_ == pytest.approx(least, rel=1e-6)
    ours = getattr(model, "decision_function", model.predict)(X)
    np.testing.assert_allclose(ours, score.value, atol=2e-3)


@pytest.mark.parametrize("loss", ["hinge", "absolute", "squared"])
def test_float32_and_a_small_cache_give_the_answers_of_scikit_learn(loss, monkeypatch):
    monkeypatch.setattr(matrix, "_SINGLE_ROWS", 0)
    monkeypatch.setattr(matrix, "CACHE_BYTES", 600 * 4 * 100)
    X, y, weight = rows(600, loss, 6)
    peer = {
        "hinge": SVC(C=3, gamma=GAMMA, tol=1e-8),
        "absolute": SVR(C=3, gamma=GAMMA, epsilon=0, tol=1e-8),
        "squared": KernelRidge(0.5 / 3, kernel="rbf", gamma=GAMMA),
    }[loss].fit(X, y, weight)
    model = machine(loss, 0.5 / 3 / weight.sum(), {"intercept": loss != "squared"})
    result, method = model.fit(X, y, weight).result_, "decision_function" * (loss == "hinge")
    ours, theirs = (getattr(own, method or "predict")(X + 0.1) for own in (model, peer))
    assert result.status == "optimal"
    np.testing.assert_allclose(ours, theirs, atol=1e-6 if loss == "squared" else 1e-4)
    # The objective is that of the stored function, to the digits of float64.
    fitted = model.module_
    dual, points = fitted.dual[1:, 0].numpy(), fitted.points.numpy()
    norm = dual @ rbf_kernel(points, gamma=GAMMA) @ dual
    risk = LOSSES[loss](y, getattr(model, method or "predict")(X)).value @ weight
    assert result.objective == pytest.approx((risk + 0.5 / 3 * norm) / weight.sum(), rel=1e-11)


def test_the_gap_of_a_fit_that_falls_short_bounds_its_excess(monkeypatch):
    X, y, _ = rows(150, "hinge")
    least = machine("hinge", 1e-4).fit(X, y).objective_
    monkeypatch.setattr(kinked, "_ROUNDS", 2)
    with pytest.warns(pr.FitWarning, match="stopped short"):
        result = machine("hinge", 1e-4).fit(X, y).result_
    assert 1e-6 * least < result.objective - least <= result.certificate
    monkeypatch.setattr(auto, "LANDMARKS", 2000)
    assert machine("hinge", 1e-4).fit(X, y).objective_ == pytest.approx(least, rel=1e-7)


@pytest.mark.parametrize(
    ("loss", "ridge", "targets", "arguments"),
    [
        ("logistic", 1e-4, "classes", {}),
        ("logistic", 1e-3, "classes", {"multiclass": "ovo"}),
        ("hinge", 1e-3, "classes", {"multiclass": "ovo"}),
        ("hinge", 1e-3, "classes", {"class_weight": "balanced"}),
        ("squared", 1e-9, "several", {}),
        ("absolute", 1e-9, "several", {}),
    ],
)
def test_several_outputs_are_those_on_features(loss, ridge, targets, arguments):
    X, y, weight = rows(150, columns=3)
    y = np.digitize(y, [-0.5, 0.5]) if targets == "classes" else np.c_[y, 1e4 + 3 * y**2]
    model = machine(loss, ridge, **arguments).fit(X, y, weight)
    other = on_features(model).fit(X, y, weight)
    assert (model.result_.solver, other.result_.solver) == ("dual", other.solver)
    assert model.objective_ == pytest.approx(other.objective_, rel=1e-6)
    assert model.edf_ == pytest.approx(other.edf_, rel=0.02 if loss in NAMED else 1e-5)
    method = "decision_function" if targets == "classes" else "predict"
    np.testing.assert_allclose(getattr(model, method)(X), getattr(other, method)(X), atol=1e-3)


@pytest.mark.parametrize("loss", ["hinge", "absolute", "squared", "logistic"])
def test_cross_validation_is_that_on_features(loss, monkeypatch):
    monkeypatch.setattr(solver, "_IN_STEP_ROWS", 0)
    X, y, weight = rows(150, loss)
    model = machine(loss, {"grid": [1e-1, 1e-2, 1e-3, 1e-4]}).fit(X, y, weight)
    other = on_features(model).fit(X, y, weight)
    np.testing.assert_allclose(model.path_.validation, other.path_.validation, rtol=0.01)
    assert model.objective_ == pytest.approx(other.objective_, rel=1e-6)
    default = machine(loss, "cv").fit(X, y, weight).path_
    assert default.validation.min() <= 1.03 * model.path_.validation.min()


def test_inference_is_that_on_features_and_survives_a_file(tmp_path):
    X, y, _ = rows(120)
    model = machine("squared", 1e-3).fit(X, y)
    other, before = on_features(model).fit(X, y), model.predict(X)
    ours, theirs = (pr.differentiable.leave_one_out(own, X, y) for own in (model, other))
    np.testing.assert_allclose(ours.scores, theirs.scores, atol=1e-6)
    test = (X + 0.1, y)
    ours, theirs = (pr.differentiable.influence(own, X, y, test=test) for own in (model, other))
    np.testing.assert_allclose(ours.table, theirs.table, atol=1e-8)
    expected = other.posterior().predict_interval(X + 0.1)
    np.testing.assert_allclose(model.posterior().predict_interval(X + 0.1), expected, atol=1e-6)
    for own in (model, other):
        own.save(tmp_path / "model")
        loaded = pr.load(tmp_path / "model")
        np.testing.assert_array_equal(loaded.predict(X), before if own is model else own.predict(X))
        np.testing.assert_allclose(
            loaded.posterior().predict_interval(X + 0.1), expected, atol=1e-6
        )


def test_rows_with_a_far_code_keep_their_digits():
    X, y, _ = rows(100)
    X[:4, 0] = 1e8
    model = pr.ERM({"kernel": {"gamma": GAMMA, "intercept": False}}, penalty={"ridge": 1e-3})
    z = (X - model.fit(X, y).module_.origin.numpy()) / model.module_.spread.numpy()
    gram = np.exp(-GAMMA * np.square(z[:, None] - z).sum(2))
    expected = gram @ np.linalg.solve(gram + 0.1 * np.eye(100), y)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-8)


def test_a_file_holds_the_support_rows_and_no_factor(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel, "FACTORED_ROWS", 50)
    X, y, _ = rows(300, "hinge")
    model = machine("hinge", 0.5 / 300).fit(X, y)
    model.save(tmp_path / "model")
    with safe_open(tmp_path / "model", framework="np") as file:
        sizes = {name: file.get_tensor(name).size for name in list(file.keys())}
    support = len(SVC(gamma=GAMMA, tol=1e-8).fit(X, y).support_)
    assert (sizes["module.points"], sizes["module.dual"]) == (4 * support, 1 + support)
    assert sum(sizes.values()) < 5 * support + 400
    for copy in (pr.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.decision_function(X), model.decision_function(X))
    with pytest.raises(pr.InputError, match="landmarks"):
        machine("squared", 1e-3).fit(X, y).posterior()


def test_past_the_limit_the_approximation_is_stated_and_grows(monkeypatch):
    monkeypatch.setattr(objective, "EXACT_ROWS", 100)
    monkeypatch.setattr(kernel, "LANDMARKS", 40)
    monkeypatch.setattr(kernel, "_GROWING_ROWS", 100)
    assert machine("squared", 1e-3).fit(*rows(100)).result_.notes == []
    assert "on 80 of 800 rows" in machine("squared", 1e-3).fit(*rows(800)).result_.notes[0]
    # A kernel of low rank needs no approximation at any size.
    X, y, _ = rows(800)
    model = machine("squared", 1e-3, {"kernel": "polynomial", "intercept": False}).fit(X, y)
    peer = KernelRidge(0.8, kernel="poly", gamma=GAMMA, degree=2).fit(X, y)
    assert model.result_.notes == []
    np.testing.assert_allclose(model.predict(X), peer.predict(X), atol=1e-8)


@pytest.mark.cuda
@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_a_gpu_gives_the_result_of_the_cpu(loss):
    X, y, _ = rows(80, loss)
    cpu, gpu = (machine(loss, 1e-3, device=device).fit(X, y) for device in ("cpu", "cuda"))
    assert gpu.result_.solver == "dual"
    np.testing.assert_allclose(gpu.decision_function(X), cpu.decision_function(X), atol=1e-9)


@pytest.mark.parametrize("ridge", [1e-3, "cv"])
def test_a_wild_target_does_not_move_a_median_fit(ridge):
    """Past the fit, only the sign of a residual matters."""
    X, y, _ = rows(120)
    mild, wild = (
        machine("absolute", ridge, random_state=0).fit(X, np.r_[first, y[1:]])
        for first in (1e4, 1e11)
    )
    assert wild.result_.solver == "dual"
    np.testing.assert_allclose(wild.predict(X), mild.predict(X), atol=1e-4)


def test_features_keep_the_distances_among_far_rows():
    X, y, _ = rows(60)
    X[:3, 0] = 999_999_999
    model = machine("squared", 1e-3, {"intercept": False}, solver="least_squares").fit(X, y)
    values = np.exp(-GAMMA * np.square(X[:, None] - X).sum(2))
    truth = KernelRidge(60 * 1e-3, kernel="precomputed").fit(values, y).predict(values)
    np.testing.assert_allclose(model.predict(X), truth, atol=1e-6)


def test_a_kernel_in_dual_form_exports():
    X, y, _ = rows(60)
    X[:3, 0] = 999_999_999
    model, x = machine("squared", 1e-3).fit(X, y), torch.from_numpy(X)
    assert model.result_.solver == "dual"
    exported = torch.export.export(model.module_, (x,)).module()
    np.testing.assert_allclose(exported(x).detach(), model.predict(X), atol=1e-9)
