"""``compare``: its splits, its scores, and tuning that sees no test row."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import predlearn as pr
from predlearn.data.splits import RowStructure
from predlearn.studies.planning import sample, splitting

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 3))
Y = X[:, 0] + X[:, 1] ** 2 + 0.3 * RANDOM.normal(size=60)
FOLDS = list(KFold(3, shuffle=True, random_state=0).split(X))
LOGISTIC = pr.ERM(loss="logistic", penalty={"ridge": 0.1})


class MeanRidge(RegressorMixin, BaseEstimator):
    """scikit-learn's ridge, with the strength set against the mean loss."""

    def __init__(self, strength=1.0):
        self.strength = strength

    def fit(self, rows, y):
        self.ridge_ = Ridge(self.strength * len(y)).fit(rows, y)
        return self

    def predict(self, rows):
        return self.ridge_.predict(rows)


class FailsWithoutFirstRow(RegressorMixin, BaseEstimator):
    def fit(self, rows, y):
        if not (rows == X[0]).all(1).any():
            raise RuntimeError("out of luck")
        return self

    def predict(self, rows):
        return rows[:, 0]


def scores_of(study, model, metric="rmse"):
    return study.scores.loc[study.scores["model"] == model, metric].to_numpy()


def test_scores_equal_cross_val_score_and_the_callers_model_stays_unfitted():
    model = pr.OLS()
    study = pr.compare({"ols": model}, X, Y, folds=KFold(3))
    expected = cross_val_score(
        LinearRegression(), X, Y, cv=3, scoring="neg_root_mean_squared_error"
    )
    np.testing.assert_allclose(scores_of(study, "ols"), -expected)
    assert list(study.scores.columns[:4]) == ["model", "repeat", "fold", "rmse"]
    assert list(study.table.index) == ["ols", "baseline"]
    assert not hasattr(model, "coef_")


def test_integer_weights_equal_repeated_rows_in_fitting_and_scoring():
    weight = np.arange(60) % 4
    pipeline = make_pipeline(StandardScaler(), LinearRegression())
    wrapped = TransformedTargetRegressor(pipeline)
    models = {"ols": pr.OLS(), "pipeline": pipeline, "wrapped": wrapped}
    source = np.repeat(np.arange(60), weight)
    folds = [tuple(np.flatnonzero(np.isin(source, side)) for side in fold) for fold in FOLDS]
    weighted = pr.compare(models, X, Y, weight, folds=FOLDS)
    repeated = pr.compare(models, X[source], Y[source], folds=folds)
    pd.testing.assert_frame_equal(weighted.scores, repeated.scores)
    assert set(weighted.predictions["row"]) == set(np.flatnonzero(weight))


@given(st.integers(0, 10**6), st.floats(0.15, 0.6), st.booleans(), st.booleans())
def test_splits_keep_groups_whole_and_time_in_order(seed, fraction, grouped, timed):
    random = np.random.default_rng(seed)
    groups = random.integers(20, size=60)
    time = 3 * groups + random.integers(4, size=60)
    ties = (groups if grouped else None, time if timed else None)
    rows = sample.gather((X, Y, None, *ties), None, classify=False, independent=False)
    held = splitting.holdout(rows, fraction, 1, seed)
    assert len(held[0][1]) / 60 == pytest.approx(fraction, abs=0.2 if grouped or timed else 0.02)
    for train, test in [*held, *splitting.cross_validation(rows, 3, 1, seed)]:
        assert not set(train) & set(test)
        assert not grouped or not set(groups[train]) & set(groups[test])
        assert not timed or time[train].max() < time[test].min()


def test_folds_are_stratified_and_repeats_differ():
    study = pr.compare({"m": LOGISTIC}, X, np.arange(60) < 12, folds=4, repeats=2)
    folds = study.predictions.query("model == 'm'").groupby(["repeat", "fold"])
    assert (folds["target"].sum() == 3).all()
    assert folds["row"].apply(frozenset).nunique() == 8


def test_a_separate_test_set_is_matched_by_column_name_and_its_model_is_kept():
    frame = pd.DataFrame(X, columns=list("abc"))
    study = pr.compare(
        {"ols": pr.OLS()}, frame[:40], Y[:40], test=(frame[40:][list("cab")], Y[40:])
    )
    expected = LinearRegression().fit(X[:40], Y[:40]).predict(X[40:])
    np.testing.assert_allclose(study.predictions.query("model == 'ols'")["prediction"], expected)
    np.testing.assert_allclose(study.models["ols"].predict(frame[40:]), expected)


def test_groups_in_both_the_training_and_the_test_set_are_warned_of():
    groups = np.arange(60) // 7
    test = (X[40:], Y[40:], None, groups[40:])
    with pytest.warns(pr.DataWarning, match="1 group.*both training and test"):
        pr.compare({"ols": pr.OLS()}, X[:40], Y[:40], groups=groups[:40], test=test)


def test_models_of_one_quantile_are_judged_by_its_loss():
    loss = pr.losses.Quantile(tau=0.9)
    upper = pr.ERM(loss=loss)
    study = pr.compare({"upper": upper}, X, Y, folds=FOLDS)
    mixed = pr.compare({"upper": upper, "mean": pr.OLS()}, X, Y, folds=FOLDS)
    asked = pr.compare({"upper": upper, "mean": pr.OLS()}, X, Y, folds=FOLDS, metric=loss)
    assert (study.metric, mixed.metric, asked.best) == ("quantile", "rmse", "upper")
    risks = [upper.fit(X[train], Y[train]).risk(X[test], Y[test]) for train, test in FOLDS]
    np.testing.assert_allclose(scores_of(study, "upper", "quantile"), risks)


@pytest.mark.parametrize("metric", ["rmse", "mae"])
def test_tuning_chooses_what_a_nested_grid_search_chooses(metric):
    strengths = np.geomspace(1e-3, 10, 9)
    models = {
        "ours": pr.OLS(pr.tune(strengths), standardize=False),
        "theirs": MeanRidge(pr.tune(strengths)),
    }
    study = pr.compare(models, X, Y, folds=FOLDS, metric=metric)
    scoring = {"rmse": "neg_mean_squared_error", "mae": "neg_mean_absolute_error"}[metric]
    for fold, (train, test) in enumerate(FOLDS):
        inner = RowStructure(40).folds(5, 0)
        search = GridSearchCV(MeanRidge(), {"strength": strengths}, cv=inner, scoring=scoring)
        expected = -search.fit(X[train], Y[train]).score(X[test], Y[test])
        expected **= 0.5 if metric == "rmse" else 1
        assert scores_of(study, "theirs", metric)[fold] == pytest.approx(expected)
        assert scores_of(study, "ours", metric)[fold] == pytest.approx(expected)


def test_a_sweep_makes_one_model_for_each_value_and_tunes_inside_each():
    hypothesis = {"polynomial": {"degree": pr.tune([1, 2])}}
    study = pr.compare({"p": pr.ERM(hypothesis, pr.sweep(["l2", "l1"]))}, X, Y, folds=2)
    assert study.plan.models == ["p[loss=l2]", "p[loss=l1]", "baseline"]
    assert list(study.fits["chosen"][:4]) == ["degree=2"] * 4
    assert list(study.fits["solver"][:4:2]) == ["least_squares", "interior_point"]


def test_test_rows_change_nothing_that_was_fitted_or_tuned_for_their_fold():
    degree, network = {"degree": pr.tune([1, 2])}, {"width": pr.tune([4, 8])}
    models = {
        "poly": pr.ERM({"polynomial": degree}, penalty={"lasso": pr.tune([0.01, 0.1, 1])}),
        "huber": pr.ERM({"polynomial": degree}, "huber"),
        "net": pr.ERM({"resnet": network}, solver={"lightning": {"epochs": 3}}),
    }
    frame = pd.DataFrame(X).assign(kind=np.tile(["u", "v"], 30)).rename(columns=str)
    frame.loc[::7, "2"] = np.nan
    # The first test row stays as it is, to witness the fitted predictor.
    changed, y, rows = frame.copy(), Y.copy(), FOLDS[0][1][1:]
    changed.loc[rows, ["0", "2"]], changed.loc[rows, "kind"], y[rows] = (
        50.0,
        "new",
        -300 * X[rows, 1],
    )
    before, after = (
        pr.compare(models, *data, folds=FOLDS, inner_folds=2) for data in ((frame, Y), (changed, y))
    )
    for name in before.plan.models:
        one, other = before.records[name, 0], after.records[name, 0]
        assert one.chosen == other.chosen
        assert [one.train, one.output.prediction[0]] == pytest.approx(
            [other.train, other.output.prediction[0]], rel=1e-4
        )
        for ours, theirs in zip(one.tuning, other.tuning, strict=True):
            assert ours["scores"] == pytest.approx(theirs["scores"], rel=1e-4)
        assert before.records[name, 1].train != pytest.approx(after.records[name, 1].train)


def test_a_class_missing_from_a_fold_keeps_its_column():
    study = pr.compare({"m": LOGISTIC}, np.arange(9.0)[:, None], list("ababababc"), folds=3)
    probability = study.predictions.filter(like="probability")
    assert list(probability) == ["probability_a", "probability_b", "probability_c"]
    np.testing.assert_allclose(probability.sum(axis=1), 1)
    assert np.isnan(scores_of(study, "m", "auroc")).sum() == 2
    assert "m: auroc is undefined on 2 of 3 folds." in study.warnings
    assert any("'c' has test rows but no training rows" in line for line in study.warnings)


def test_a_constant_prediction_is_reported_and_hinge_is_compared_on_error():
    y = np.where(np.arange(100) < 3, "yes", "no")
    model = pr.ERM(loss="hinge", penalty={"ridge": 1.0})
    study = pr.compare({"svm": model}, RANDOM.normal(size=(100, 2)), y, folds=3)
    assert study.metric == "error"
    assert "It predicts one class only, 'no'." in study.warnings[0]
    assert "undefined" in study.to_markdown()


def test_a_failing_fit_is_recorded_and_its_model_gets_no_rank():
    with pytest.warns(pr.FitWarning, match="1 fit.*out of luck"):
        study = pr.compare({"flaky": FailsWithoutFirstRow(), "ols": pr.OLS()}, X, Y, folds=3)
    assert list(study.failures["error"]) == ["RuntimeError: out of luck"]
    assert np.isfinite(scores_of(study, "flaky")).sum() == 2
    assert np.isnan(study.table.loc["flaky", "rmse"])
    assert study.verdict.endswith("flaky could not be compared.")


def test_rows_without_a_target_are_left_out_and_counted():
    with pytest.warns(pr.DataWarning, match="6 row"):
        study = pr.compare({"baseline": pr.OLS()}, X, np.where(np.arange(60) % 10, Y, np.nan))
    assert study.predictions["row"].nunique() == 54
    assert study.plan.models == ["baseline", "trivial baseline"]


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ({"a": pr.OLS(), "b": LOGISTIC}, {}, "'b' is a classifier but 'a' is a regressor"),
        ({"a": pr.ERM(pr.tune(["linear", "resnt"]))}, {}, "Model 'a'.*Did you mean 'resnet'"),
        ({"a": pr.OLS}, {}, "expected an estimator"),
        ({"a": pr.OLS(), "A": pr.OLS()}, {}, "name of its own"),
        ({"a": pr.ERM(loss="hinge")}, {"metric": "log_loss"}, "needs probabilities"),
        ({"a": pr.OLS()}, {"metric": "rsme"}, "Did you mean 'rmse'"),
        ({"a": LOGISTIC}, {"metric": "accuracy"}, "use the metric 'error'"),
        ({"a": KNeighborsRegressor()}, {"sample_weight": Y**2}, "takes no sample_weight"),
        ({"a": pr.OLS()}, {"folds": 3, "test_fraction": 0.2}, "only one of"),
        ({"a": pr.OLS()}, {"time": np.arange(60), "repeats": 2}, "repeats must be 1"),
        ({"a": pr.OLS()}, {"time": ["03/04/2020"] * 60}, "03/04/2020"),
        ({"a": pr.OLS()}, {"folds": [([0, 1, 2], [2, 3])]}, "no row among both"),
        ({"a": pr.OLS()}, {"folds": FOLDS, "groups": np.arange(60) // 9}, "one group among both"),
        ({"a": pr.OLS()}, {"slurm": {"minutes": 1}}, "give out="),
        ({"a": pr.OLS(categorical=["nowhere"])}, {}, "Model 'a'.*nowhere"),
    ],
)
def test_a_mistake_is_named(models, options, message):
    with pytest.raises(pr.InputError, match=message):
        pr.compare(models, X, Y, **options)
