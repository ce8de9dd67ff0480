"""Tiny inputs on which other libraries go wrong, and their relatives, under every solver."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from problems import problem

import predlearn as pr

SOLVERS = ["least_squares", "newton", "proximal", "lightning"]
QUICK = {"lightning": {"epochs": 5}}
#: One model of each solver and hypothesis, small enough to fit many times.
MODELS = {
    "least_squares": {},
    "newton": {"loss": "huber"},
    "proximal": {"penalty": {"lasso": 0.01}},
    "interior_point": {"loss": "absolute", "penalty": {"ridge": 0.01}},
    "lightning": {"solver": QUICK},
    "polynomial": {"hypothesis": "polynomial"},
    "basis": {"hypothesis": {"basis": {"terms": ["x0", "x0*x1", "x1 > 0"]}}},
    "spline": {"hypothesis": "spline", "penalty": {"roughness": 0.01}},
    "kernel": {"hypothesis": "kernel", "penalty": {"ridge": 0.01}},
    "perceptron": {"hypothesis": "perceptron", "solver": QUICK},
    "resnet": {"hypothesis": {"resnet": {"width": 8}}, "solver": QUICK},
}


@pytest.fixture(params=MODELS)
def model(request):
    return pr.ERM(**MODELS[request.param])


def close(found, expected, solver="exact"):
    np.testing.assert_allclose(found, expected, atol=0.02 if solver == "lightning" else 2e-6)


def small(n=40):
    random = np.random.default_rng(0)
    X = random.integers(-5, 6, (n, 2)).astype(float)
    return X, X @ [1, -2] + random.integers(-2, 3, n)


@pytest.mark.parametrize("solver", [*SOLVERS, "interior_point"])
def test_features_of_very_different_scale(solver):
    X = np.c_[1e7 * np.array([1, 3, 2, 5, 4, 6]), [0.1, 0.5, 0.2, 0.3, 0.9, 0.4]]
    loss = "absolute" if solver == "interior_point" else "squared"
    model = pr.ERM(loss=loss, solver=solver).fit(X, 1 + X @ [1e-7, 10])
    close([model.intercept_, *model.coef_ * [1e7, 0.1]], [1, 1, 1], solver)


@pytest.mark.parametrize("hypothesis", ["linear", "polynomial", {"basis": {"terms": ["x0"]}}])
@pytest.mark.parametrize("loss", ["logistic", "probit"])
@pytest.mark.parametrize("solver", ["auto", "proximal", "lightning"])
@pytest.mark.parametrize(
    ("x", "y"), [([0, 0, 0, 0, 1, 1, 1], [0, 1, 0, 1, 1, 1, 1]), (range(1, 7), [0, 0, 1, 1, 2, 2])]
)
def test_separation_is_named_and_gets_no_errors(x, y, solver, loss, hypothesis):
    with pytest.warns(pr.FitWarning, match=r"separation.*penalty"):
        model = pr.ERM(hypothesis, loss, solver=QUICK if solver == "lightning" else solver)
        model.fit(np.c_[list(x)], y)
    assert model.result_.status == "separation"
    assert model.summary().table["se"].isna().all()


@pytest.mark.parametrize("solver", SOLVERS)
def test_collinear_columns(solver):
    a = np.arange(1, 7)
    model = pr.ERM(solver=solver).fit(pd.DataFrame({"a": a, "b": 2 * a}), [1, 3, 2, 5, 4, 6])
    summary = model.summary("classical")
    assert (model.rank_, summary.df_resid, model.aliased_.tolist()) == (2, 4, [False, True])
    close([model.intercept_, *model.coef_], [0.4, 0.885714, 0], solver)
    assert "aliased (constant or dependent): b" in str(summary)
    if solver != "lightning":
        close(summary.table["se"], [0.903960, 0.232115, np.nan])


@pytest.mark.parametrize("solver", SOLVERS)
def test_reordered_columns_one_row_and_a_column_target(solver):
    X = pd.DataFrame({"a": [0, 1, 0, 1, 2], "b": [0, 0, 1, 1, 3]})
    model = pr.ERM(solver=solver).fit(X, X.a + 10 * X.b)
    close(model.predict(pd.DataFrame({"b": [0], "a": [1]})), [1], solver)
    close(model.fit(np.c_[1:5], 2 * np.c_[1:5] + 1).predict([[5]]), [11], solver)
    x = np.c_[[-1, 0, 1, 2]]
    for y in (2 * x + 1, 2 * x[:, 0] + 1):
        assert model.fit(x, y).predict(x).shape == (4,)
        close(model.predict(x), [-1, 1, 3, 5], solver)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("weight", [[0.2] * 5, [1] * 5 + [0]])
def test_weights_that_sum_to_one_or_are_zero(weight, solver):
    rows = len(weight)
    model = pr.ERM(solver=solver).fit(np.c_[1:7][:rows], [1, 3, 2, 5, 4, 9][:rows], weight)
    close([model.intercept_, *model.coef_], [0.6, 0.8], solver)
    assert model.summary().df_resid == 3
    if solver != "lightning":
        close(model.summary("classical").table["se"], [1.148913, 0.346410])


@pytest.mark.filterwarnings("ignore::predlearn.FitWarning", "ignore::predlearn.DataWarning")
def test_a_class_missing_from_a_fold():
    models = {
        "tuned": pr.ERM(loss="logistic", penalty="ridge"),
        "net": pr.ERM("perceptron", "logistic", solver=QUICK),
    }
    study = pr.compare(models, np.c_[0:9], list("ababababc"), folds=3)
    for name in models:
        chances = study.predictions.set_index("model").loc[name].filter(like="probability")
        assert [column[-1] for column in chances] == list("abc")
        close(chances.sum(axis=1), np.ones(len(chances)))


def test_a_constant_column_with_weights(model):
    X, y = small(14)
    weight = [0.3, 1.1, 0.7, 2.9, 0.2, 1.3, 0.6] * 2
    if model.hypothesis == "linear" and model.solver == QUICK:
        model.solver = "lightning"
    with_constant = np.c_[X, [0.1] * 14]
    close(
        model.fit(with_constant, y, weight).predict(with_constant),
        model.fit(X, y, weight).predict(X),
    )


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("hypothesis", ["linear", "spline", {"basis": {"terms": ["g", "h"]}}])
def test_levels_at_prediction(hypothesis, solver):
    X = pd.DataFrame({"g": list("uuvvww"), "h": list("pqpqpq")})
    model = pr.ERM(hypothesis, penalty=None, solver=solver).fit(X, [1, 2, 3, 4, 7, 8])
    close(model.predict(pd.DataFrame({"g": ["w"], "h": ["p"]})), [7], solver)
    with pytest.warns(pr.DataWarning, match=r"'g'.*'z'"):
        close(model.predict(pd.DataFrame({"g": ["z"], "h": ["p"]})), [3.666667], solver)


def test_a_last_batch_of_one_row_under_batch_normalization():
    layers = torch.nn.Sequential(
        torch.nn.Linear(2, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 1)
    )
    model = pr.ERM(layers, solver={"lightning": {"batch_size": 4, "epochs": 3}}).fit(*small(5))
    assert np.isfinite(model.predict(small(1)[0])).all()


def test_sorted_rows_and_large_targets_leave_a_networks_error_as_it_is():
    random = np.random.default_rng(0)
    X = random.normal(size=(900, 3))
    y = 1 + (np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * random.normal(size=900)) / 10
    network = pr.ERM({"resnet": {"width": 16}}, solver={"lightning": {"epochs": 60}})

    def error(rows, unit):
        return network.fit(X[rows], unit * y[rows]).risk(X[400:], unit * y[400:]) ** 0.5 / unit

    plain = error(np.arange(400), 1)
    assert plain < 0.05
    assert error(np.argsort(y[:400]), 1) == pytest.approx(plain, rel=0.1)
    assert error(np.arange(400), 1e6) == pytest.approx(plain, rel=0.02)


def test_the_report_says_that_a_model_predicts_one_class(tmp_path):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(300, 2)), np.arange(300) < 9
    pr.compare(
        {"svm": pr.ERM("linear", "hinge", {"ridge": 0.01})}, X, y, folds=3, out=tmp_path / "r"
    )
    assert "one class only" in (tmp_path / "r" / "report.html").read_text("utf-8")


def changed(array, value):
    array = array.copy()
    array[3] = value
    return array


X, Y = small()
REFUSED = {
    "infinity in data row 4": (changed(X, np.inf), Y),
    "y must be finite": (X, changed(Y, -np.inf)),
    "no rows": (X[:0], Y[:0]),
    "negative at position 3": (X, Y, changed(np.ones(40), -1)),
    "sample_weight is missing": (X, Y, changed(np.ones(40), np.nan)),
    "Every sample_weight is zero": (X, Y, np.zeros(40)),
    "40 rows but y has 39": (X, Y[1:]),
    "same index in a different order": (pd.DataFrame(X), pd.Series(Y)[::-1]),
    "overlap in part": (pd.DataFrame(X, np.r_[:3, 4:41]), pd.Series(Y, np.r_[:7, 8:41])),
    "Complex": (X + 1j, Y),
    "Rescale y": (X, 1e-200 * Y),
    "read_table reads a file": ("table.csv", Y),
    "not the name": (X, "price"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_bad_rows_are_refused_by_name(cause, model):
    with pytest.raises(pr.InputError, match=cause):
        model.fit(*REFUSED[cause])


def test_infinity_is_refused_at_prediction_and_no_rows_give_no_predictions(model):
    assert model.fit(X, Y).predict(X[:0]).shape == (0,)
    with pytest.raises(pr.InputError, match="infinity"):
        model.predict(changed(X, np.inf))


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_one_class_is_refused_even_if_weights_leave_it_alone(loss):
    with pytest.raises(pr.InputError, match="one class"):
        pr.ERM(loss=loss).fit(X, Y > 0, Y > 0)


def test_types_and_layouts_change_nothing_and_are_not_changed(model):
    expected = model.fit(X, Y).predict(X)
    frozen = X.copy(), Y.copy(), np.ones(40)
    for array in frozen:
        array.flags.writeable = False
    tensors = torch.tensor(X, requires_grad=True), torch.tensor(Y)
    forms = [
        frozen, tensors, (X.astype(np.int8), Y.astype(np.int8)),
        (X.astype(np.float32), Y.astype(np.float32)),
        (np.asfortranarray(X), Y.astype(">f8")), (X.astype(">f8"), Y.tolist(), np.ones(40, bool)),
        (pd.DataFrame(X).convert_dtypes(), pd.Series(Y).convert_dtypes()),
    ]  # fmt: skip
    for form in forms:
        close(model.fit(*form).predict(form[0]), expected)
    assert (tensors[0] == torch.tensor(X)).all() and (tensors[1] == torch.tensor(Y)).all()
    close(model.fit(X > 0, Y).predict(X > 0), model.fit(1.0 * (X > 0), Y).predict(X > 0))


@pytest.mark.parametrize("rows", [1, 2])
def test_one_or_two_rows_give_a_fit_or_a_clear_refusal(rows, model):
    try:
        predicted = model.fit(X[:rows], Y[:rows]).predict(X)
    except pr.InputError as error:
        assert "rows" in str(error) or "sample" in str(error)
    else:
        assert np.isfinite(predicted).all()


@given(
    st.integers(0, 10_000),
    st.sampled_from(["squared", "absolute", "huber", "logistic", "probit", "hinge"]),
    st.sampled_from([{"ridge": 0.05}, {"lasso": 0.02}, {"ridge": 0.01, "group_lasso": 0.02}, None]),
    st.sampled_from(["plain", "weighted", "tied", "heavy_tailed"]),
)
@pytest.mark.filterwarnings("ignore::predlearn.FitWarning")
def test_order_units_and_names_leave_a_linear_fit_unchanged(seed, loss, penalty, kind):
    kinked, classifies = loss in ("absolute", "hinge"), loss in ("logistic", "probit", "hinge")
    if kinked and penalty:
        penalty = {name.replace("group_", ""): strength for name, strength in penalty.items()}
    numbers, y, weight = problem(kind, seed, classifies)
    random = np.random.default_rng(seed)
    X = pd.DataFrame(numbers).add_prefix("x")
    width, rows = X.shape[1], random.permutation(len(y))
    other = (X + random.normal(0, 100, width)) * 10 ** random.uniform(-6, 6, width)
    X["g"] = np.resize(list("abc"), len(y))
    other["g"] = X["g"].map({"a": "z", "b": "y", "c": "x"})
    other = other.iloc[rows, random.permutation(width + 1)]
    renamed = np.where(y > 0, "no", "yes") if classifies else y
    first = pr.ERM("linear", loss, penalty).fit(X, y, weight)
    second = pr.ERM("linear", loss, penalty).fit(other, renamed[rows], weight[rows])
    assert second.objective_ == pytest.approx(first.objective_, rel=1e-6, abs=1e-9)
    if not kinked and first.result_.status == "optimal":
        score = "decision_function" if classifies else "predict"
        expected = getattr(first, score)(X)[rows] * (-1 if classifies else 1)
        np.testing.assert_allclose(getattr(second, score)(other), expected, atol=1e-4, rtol=1e-4)


def test_a_lagged_target_is_matched_by_position():
    series = pd.Series(2.0 ** np.arange(6), pd.date_range("2020", periods=6))
    close(pr.OLS().fit(series[:-1], series[1:]).coef_, [2])


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_numbered_columns_are_matched_by_their_numbers(order):
    frame = pd.DataFrame(X)[order]
    model = pr.OLS().fit(frame, Y)
    close(model.predict(frame.iloc[:, ::-1]), model.predict(frame))


def test_inference_mode_changes_no_derivative():
    expected = pr.ERM(loss="probit").fit(X, X[:, 0] * 2 - X[:, 1] < Y).summary().table
    with torch.inference_mode():
        close(pr.ERM(loss="probit").fit(X, X[:, 0] * 2 - X[:, 1] < Y).summary().table, expected)
