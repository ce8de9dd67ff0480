"""ERM and OLS on the tables, labels and mistakes that users bring."""

import copy
import subprocess
import sys

import numpy as np
import pandas as pd
import polars
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from problems import problem, standardized
from sklearn.base import is_classifier, is_regressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_info

import predlearn as pr


@pytest.mark.parametrize("hypothesis", ["linear", "polynomial", "spline", "kernel"])
@pytest.mark.parametrize("penalty", [{"ridge": 0.1}, {"lasso": 0.01}], ids=str)
def test_a_constant_column_changes_nothing(hypothesis, penalty):
    x, y, weight = np.c_[1:8], [1, 3, 2, 5, 4, 7, 6], [0.3, 1.1, 0.7, 2.9, 0.2, 1.3, 0.6]
    fits = [
        pr.ERM(hypothesis, penalty=penalty).fit(X, y, weight).predict(X)
        for X in (x, np.c_[x, [0.1] * 7])
    ]
    np.testing.assert_allclose(*fits, rtol=1e-6)


@pytest.mark.parametrize("shape", [(10, 11), (10, 40)])
def test_wide_least_squares_has_minimum_norm(shape):
    random = np.random.default_rng(0)
    X, y = random.normal(size=shape) * np.arange(1, shape[1] + 1) + 5, random.normal(size=shape[0])
    X[1] = X[0]
    model = pr.OLS().fit(X, y)
    expected = np.linalg.pinv(standardized(X, np.full(10, 0.1)), rcond=1e-10) @ (y - y.mean())
    np.testing.assert_allclose(model.coef_ * X.std(0), expected, atol=1e-10)
    assert model.rank_ == 9


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("ridge", [0, 0.1])
@pytest.mark.parametrize("order", "CF")
def test_large_weighted_ols_matches_scikit_learn(intercept, ridge, order):
    X, y, weight = problem("weighted", 1, False, rows=150_000)
    X = np.asarray(X + 3, order=order)
    model = pr.OLS(ridge, intercept=intercept, standardize=False).fit(X, y, weight)
    peer = (
        Ridge(ridge, fit_intercept=intercept)
        if ridge
        else LinearRegression(fit_intercept=intercept)
    )
    np.testing.assert_allclose(model.predict(X), peer.fit(X, y, weight).predict(X), atol=1e-9)


@pytest.mark.parametrize("loss", ["squared", "absolute", "logistic"])
@given(seed=st.integers(0, 1000), name=st.sampled_from(["ridge", "lasso"]))
def test_order_units_and_repeats_leave_the_objective_unchanged(loss, seed, name):
    X, y, _ = problem("plain", seed, loss == "logistic")
    random = np.random.default_rng(seed)
    counts = random.integers(0, 4, len(y))
    rows = random.permutation(np.arange(len(y)).repeat(counts))
    moved = (X[rows, ::-1] + 1e4) * 10.0 ** random.integers(-8, 9, X.shape[1])
    model = pr.ERM("linear", loss, {name: 0.02})
    assert model.fit(X, y, counts).objective_ == pytest.approx(
        model.fit(moved, y[rows]).objective_, rel=1e-7
    )


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_renaming_levels_and_classes_changes_no_penalized_score(loss):
    X, y = pr.datasets.penguins()
    model = pr.ERM("linear", loss, {"ridge": 0.05})
    before = model.fit(X, y).decision_function(X)
    X = X.replace({"Biscoe": "zBiscoe"})
    after = model.fit(X, y.replace({"Adelie": "zAdelie"})).decision_function(X)
    np.testing.assert_allclose(after[:, [2, 0, 1]], before, atol=1e-4)


@pytest.mark.parametrize(
    "labels",
    [["-1", "+1"], ["no", "Yes"], ["9", "10"], [False, True], [0.5, 2.5], [-3, 7]],
    ids=str,
)
def test_labels_come_back_as_given_and_the_last_is_positive(labels):
    y = np.array(labels)[[1, 0, 0, 0, 1, 1, 1, 1]]
    model = pr.ERM(loss="logistic").fit(np.c_[:8], y)
    assert model.classes_.tolist() == labels
    assert model.predict([[-50], [50]]).tolist() == labels
    assert model.risk(np.c_[:8], y) == pytest.approx(
        log_loss(y == labels[1], model.predict_proba(np.c_[:8]))
    )


def test_a_score_of_zero_predicts_the_negative_class():
    model = pr.ERM({"linear": {"intercept": False}}, "logistic").fit(
        [[1], [2], [-1]], ["b", "a", "a"]
    )
    assert model.predict([[0]]).tolist() == ["a"]


def test_frames_arrays_and_tensors_give_the_same_fit():
    X, y, _ = problem("tied", 2, False)
    expected, frozen = pr.OLS().fit(X, y).predict(X), X.copy()
    frozen.flags.writeable = False
    forms = [
        pd.DataFrame(X),
        polars.DataFrame(X),
        torch.tensor(X),
        X.tolist(),
        X.astype(int),
        X.astype("f4"),
        frozen,
    ]
    for form in forms:
        np.testing.assert_allclose(
            pr.OLS().fit(form, torch.tensor(y)[:, None]).predict(form), expected
        )


def test_missing_values_are_imputed_from_training_rows_or_dropped():
    X, y = np.c_[[1, 2, np.nan, 6]], [2, 4, 100, 12]
    dropped = pr.OLS(missing="drop").fit(X, y)
    assert dropped.predict([[5], [np.nan]]) == pytest.approx([10, 6])
    imputed, filled = pr.OLS().fit(X, y), pr.OLS().fit(np.c_[[1, 2, 3, 6]], y)
    assert imputed.predict([[np.nan], [1000]]) == pytest.approx(filled.predict([[3], [1000]]))


def test_rows_without_a_target_are_left_out_and_counted():
    with pytest.warns(pr.DataWarning, match="1 row"):
        assert pr.OLS().fit(np.c_[:4], [0, 2, np.nan, 6]).coef_ == pytest.approx([2])


def test_categorical_declares_columns_and_reference_levels():
    X, y = pd.DataFrame({"g": [1, 2, 3] * 2}), [1, 5, 2] * 2
    assert pr.OLS(categorical=["g"]).fit(X, y).terms_ == ["g[2]", "g[3]"]
    assert pr.OLS(0.1, categorical=["g"]).fit(X, y).terms_ == ["g[1]", "g[2]", "g[3]"]
    assert pr.OLS(0.1, categorical={"g": [3, 1, 2]}).fit(X, y).terms_ == ["g[1]", "g[2]"]


def test_methods_exist_only_where_the_loss_defines_them():
    assert is_regressor(pr.OLS()) and is_classifier(pr.ERM(loss="hinge"))
    assert not hasattr(pr.OLS(), "decision_function")
    assert not hasattr(pr.ERM(loss="hinge"), "predict_proba")
    assert hasattr(pr.ERM(loss="probit"), "predict_proba")
    assert not hasattr(pr.OLS(), "coef_")


def test_risk_takes_another_loss():
    X, y, _ = problem("plain", 3, False)
    model = pr.OLS().fit(X, y)
    assert model.risk(X, y, "absolute") == pytest.approx(abs(model.predict(X) - y).mean())
    with pytest.raises(pr.InputError, match="regressor"):
        model.risk(X, y, "hinge")
    X, y = pr.datasets.penguins()
    model = pr.ERM("linear", "hinge", {"ridge": 3}, multiclass="ovo").fit(X, y)
    assert model.risk(X, y, "zero_one") == pytest.approx((model.predict(X) != y).mean())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"hypothesis": "resent"}, "Did you mean 'resnet'"),
        ({"hypothesis": {"polynomial": {"degre": 2}}}, "Did you mean 'degree'"),
        ({"loss": "Hinge"}, "Did you mean 'hinge'"),
        ({"loss": "zero_one"}, "smooth_zero_one"),
        ({"penalty": {"rigde": 1}}, "Did you mean 'ridge'"),
        ({"penalty": {"ridge": -1}}, "at least 0"),
        ({"penalty": {"roughness": 1}}, "spline"),
        ({"solver": "newtn"}, "Did you mean 'newton'"),
        ({"missing": "dorp"}, "Did you mean 'drop'"),
        ({"loss": "hinge", "multiclass": "softmax"}, "logistic"),
        ({"device": "gpu"}, "device"),
        ({"device": "cuda:99"}, "CUDA device"),
        ({"categorical": ["x9"]}, "column"),
        ({"standardize": "no"}, "true or false"),
    ],
    ids=str,
)
def test_bad_arguments_name_their_cause(arguments, message):
    with pytest.raises(pr.InputError, match=message):
        pr.ERM(**arguments).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (([[0], [np.inf]], [0, 1]), "infinity"),
        (([[0], [1]], [0, np.inf]), "finite"),
        (([[0], [1]], ["a", "b"]), "classification loss"),
        (([[0], [1]], [0, 1, 2]), "2 rows but y has 3"),
        (([[0], [1]], [0, 1], [1, -1]), "negative"),
        ((np.zeros((0, 2)), []), "no rows"),
        (([0, 1], [0, 1]), "Reshape"),
        ((pd.DataFrame({"a": [0, 1]}), pd.Series([0, 1], index=[1, 0])), "different order"),
    ],
)
def test_bad_data_name_their_cause(data, message):
    with pytest.raises(pr.InputError, match=message):
        pr.OLS().fit(*data)


def test_fitting_changes_neither_its_input_nor_the_process():
    X, y, weight = problem("weighted", 4, False, rows=200_000)
    hypothesis, loss = pr.hypotheses.Polynomial(1), pr.losses.Huber()
    data, pools, threads = copy.deepcopy((X, y, weight)), threadpool_info(), torch.get_num_threads()
    with torch.inference_mode():
        pr.ERM(hypothesis, loss).fit(X, y, weight)
    assert all(map(np.array_equal, data, (X, y, weight)))
    assert not hypothesis.state_dict() and loss.delta is None
    assert threadpool_info()[: len(pools)] == pools and torch.get_num_threads() == threads


def test_exact_fits_never_import_lightning():
    script = (
        "import sys, predlearn as pr; X, y = pr.datasets.concrete();"
        "pr.ERM(loss='absolute').fit(X, y).predict(X); sys.exit('lightning' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_a_random_state_of_none_draws_other_folds_each_time_and_a_fit_is_timed():
    X, y = pr.datasets.concrete()
    first, second = (pr.OLS("cv", random_state=None).fit(X, y) for _ in range(2))
    assert first.path_.validation.min() != second.path_.validation.min()
    assert first.result_.seconds > 0
