"""Metrics and tests of significance, against scikit-learn, SciPy and worked values."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as reference

import predlearn as pr
from predlearn.studies.judging import significance
from predlearn.studies.metrics import Output, Truth, metrics_for

REGRESSION, CLASSIFICATION = metrics_for(False, "rmse"), metrics_for(True, "error")


def linear_rows(count=90, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(count, 2))
    return X, X[:, 0] + 0.5 * random.normal(size=count)


@pytest.mark.parametrize("classes", [2, 4])
def test_weighted_class_metrics_match_scikit_learn(classes):
    random = np.random.default_rng(classes)
    y, weight = random.integers(classes, size=80), random.random(80)
    probability = random.dirichlet(np.ones(classes), 9)[random.integers(9, size=80)]
    label, given = probability.argmax(1), probability[:, 1] if classes == 2 else probability
    options = {"sample_weight": weight}
    expected = {
        "error": reference.zero_one_loss(y, label, **options),
        "log_loss": reference.log_loss(y, probability, **options),
        "brier": reference.brier_score_loss(y, given, **options),
        "balanced_error": 1 - reference.balanced_accuracy_score(y, label, **options),
        "auroc": reference.roc_auc_score(y, given, multi_class="ovr", **options),
        "average_precision": reference.average_precision_score(y, given, **options),
    }
    found = {
        n: of(Truth(y, weight), Output(label, probability)) for n, of in CLASSIFICATION.items()
    }
    assert found == pytest.approx(expected)


def test_weighted_regression_metrics_match_scikit_learn():
    y, guess, weight = np.random.default_rng(0).random((3, 50))
    options = {"sample_weight": weight}
    expected = {
        "quantile": reference.mean_pinball_loss(y, guess, alpha=0.9, **options),
        "rmse": reference.root_mean_squared_error(y, guess, **options),
        "mae": reference.mean_absolute_error(y, guess, **options),
        "r2": reference.r2_score(y, guess, **options),
    }
    metrics = metrics_for(False, {"quantile": {"tau": 0.9}})
    found = {name: of(Truth(y, weight), Output(guess)) for name, of in metrics.items()}
    assert found == pytest.approx(expected)


def test_holm_on_a_worked_example():
    adjusted = significance.holm([0.01, np.nan, 0.04, 0.03, 0.005])
    np.testing.assert_allclose(adjusted, [0.03, np.nan, 0.06, 0.06, 0.02])


def test_folds_get_nadeau_and_bengios_correction():
    study = pr.compare({"ols": pr.OLS(), "ridge": pr.OLS(0.3)}, *linear_rows(), folds=5, repeats=2)
    rmse = study.scores.pivot(index=["repeat", "fold"], columns="model", values="rmse")
    # The test is on squared errors, scaled so that they differ as the two rmse do.
    squares = rmse**2 / np.sqrt((rmse[["ols", "ridge"]] ** 2).mean()).sum()
    plain = stats.ttest_rel(squares["ols"], squares["ridge"])
    widening = np.sqrt((1 / 10 + 1 / 4) / (1 / 10))
    test, reverse = study.test("ols", "ridge"), study.test("ridge", "ols")
    assert test.p == pytest.approx(2 * stats.t.sf(abs(plain.statistic) / widening, 9))
    assert test.ci_high - test.ci_low == pytest.approx(
        widening * np.ptp(plain.confidence_interval())
    )
    assert (reverse.difference, reverse.ci_low, reverse.p) == (
        -test.difference,
        -test.ci_high,
        test.p,
    )
    assert study.differences["p_holm"].min() == pytest.approx(3 * study.differences["p"].min())


def test_repeats_that_disagree_widen_the_interval():
    gaps = np.array([[1.0, 1.1, 0.9], [2.0, 2.1, 1.9]])
    steady = gaps.ravel().reshape(3, 2).T
    zero = np.zeros((2, 3))
    assert significance.over_folds(gaps, zero, 0.5, 99).se ** 2 == pytest.approx(
        0.308 / 3 + 3 * 0.5
    )
    assert significance.over_folds(steady, zero, 0.5, 99).se < 0.6


@pytest.mark.parametrize("grouped", [False, True])
def test_one_test_set_gets_a_paired_test_over_rows_or_groups(grouped):
    groups = np.arange(90) // (3 if grouped else 1)
    models = {"ols": pr.OLS(), "ridge": pr.OLS(0.3)}
    study = pr.compare(
        models, *linear_rows(), groups=groups if grouped else None, test_fraction=0.4
    )
    rows = study.predictions.assign(loss=lambda p: (p["target"] - p["prediction"]) ** 2)
    losses = rows.groupby(["model", groups[rows["row"]]])["loss"].mean()
    assert study.test("ols", "ridge").p == pytest.approx(
        stats.ttest_rel(losses["ols"], losses["ridge"]).pvalue
    )
    assert "these fitted predictors" in study.verdict


def test_the_jackknife_error_of_an_auroc_difference_is_its_spread_over_test_sets():
    random, estimates = np.random.default_rng(0), []
    y = np.arange(120) % 2
    for _ in range(60):
        outputs = [Output(y, score=np.outer(y + random.normal(size=120), [-1, 1])) for _ in "ab"]
        truth, unit = Truth(y, np.ones(120)), np.arange(120)
        estimates.append(significance.over_rows(CLASSIFICATION["auroc"], truth, *outputs, unit))
    spread = np.std([estimate.difference for estimate in estimates])
    assert np.mean([estimate.se for estimate in estimates]) == pytest.approx(spread, rel=0.2)


def test_one_model_solved_two_ways_is_not_told_from_itself():
    study = pr.compare({"a": pr.OLS(), "b": pr.ERM(solver="newton")}, *linear_rows())
    assert study.test("a", "b").p == 1
    assert "these data cannot tell them apart" in study.verdict
    assert "beats baseline" in study.verdict


def test_models_that_differ_are_not_called_alike_for_sharing_a_tie_with_the_best():
    study = pr.compare({name: pr.OLS() for name in "abc"}, *linear_rows())
    scores = {"a": [0.1, 0.7, 0.1, 0.7, 0.4], "b": [0.5] * 5, "c": [0.6, 0.61, 0.6, 0.61, 0.6]}
    records = [
        replace(record, scores={**record.scores, "rmse": scores[model][split]})
        for (model, split), record in study.records.items()
        if model in scores
    ]
    study = pr.Study(study.plan, [*study.records_of("baseline"), *records])
    assert study.test("b", "c").p_holm < 0.05
    assert "these data cannot tell a from the others" in study.verdict


def test_the_same_count_of_errors_on_every_fold_is_no_certainty():
    X = np.repeat([[0.0], [0.0], [1.0]], [27, 3, 3], axis=0)
    y = np.repeat([0, 1, 1], [27, 3, 3])
    folds = [(np.flatnonzero(np.arange(33) % 3 != k), np.arange(k, 33, 3)) for k in range(3)]
    model = pr.ERM(loss="logistic", penalty={"ridge": 1e-3})
    test = pr.compare({"m": model}, X, y, folds=folds, metric="error").test("m", "baseline")
    assert test.difference == pytest.approx(-1 / 11)
    assert 0.05 < test.p < 0.15


def test_a_higher_is_better_metric_names_the_right_winner():
    study = pr.compare({"shrunk": pr.OLS(10), "ols": pr.OLS()}, *linear_rows(), metric="r2")
    assert study.verdict.startswith("ols beats shrunk and baseline (r2 of ols minus shrunk: 0.")
