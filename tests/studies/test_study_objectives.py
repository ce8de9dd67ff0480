"""Studies of GLMs, offsets, several outputs and class weights, against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn import linear_model as lm
from sklearn import metrics as reference
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

import predlearn as pr
from predlearn.reporting import report
from predlearn.studies.judging.verdict import method
from predlearn.studies.running import execution

random = np.random.default_rng(0)
N = 150
X = pd.DataFrame(random.normal(size=(N, 2)), columns=["a", "b"])
WEIGHT = random.uniform(0.5, 2, N)
YEARS = X.assign(years=random.uniform(0.2, 8, N))
COUNTS = random.poisson(YEARS["years"] * np.exp(X["a"]))
AMOUNTS = random.gamma(2, np.exp(X["a"]))
NOISY = X["a"] + np.exp(X["b"] / 2) * random.normal(size=N)
TARGETS = pd.DataFrame({"grams": 1e4 * random.normal(size=N), "metres": X["a"] + 0.3 * NOISY})
LABELS = pd.DataFrame({"wet": np.where(NOISY > 0, "yes", "no"), "hot": X["b"] > NOISY})
TAUS = {"quantile": {"tau": [0.9, 0.1, 0.5]}}
LOGISTIC = pr.ERM(loss="logistic", penalty={"ridge": 0.01})


class Expectiles(pr.losses.ResidualLoss):
    convex = smooth = True
    outputs = 2

    def of_residual(self, residual):
        tau = residual.new_tensor([0.2, 0.8])
        return torch.where(residual > 0, tau, 1 - tau) * residual**2


class Joint(pr.losses.Loss):
    convex = smooth = True
    outputs = 2

    def forward(self, score, y):
        return (y - score).square().sum(-1) + (y - score).sum(-1).square()


def fold(study, model, number=0):
    """One fold's predictions, weights and scores."""
    own = "model == @model and fold == @number"
    rows, scores = study.predictions.query(own), study.scores.query(own).iloc[0]
    return rows, WEIGHT[rows["row"]], scores


@pytest.fixture
def no_fits(monkeypatch):
    monkeypatch.setattr(execution, "run_fits", lambda *_: pytest.fail("A fit was started."))


@pytest.mark.parametrize(
    ("loss", "power", "y"),
    [("poisson", 1, COUNTS), ("gamma", 2, AMOUNTS), ({"tweedie": {"power": 1.3}}, 1.3, COUNTS)],
)
def test_a_shared_deviance_decides_and_is_twice_the_loss(loss, power, y):
    study = pr.compare({"m": pr.ERM(loss=loss)}, X, y, WEIGHT, folds=2)
    rows, weight, scores = fold(study, "m")
    expected = reference.mean_tweedie_deviance(
        rows["target"], rows["prediction"], sample_weight=weight, power=power
    )
    assert study.metric.endswith("_deviance") and "is the mean unit deviance" in method(study)
    assert scores[study.metric] == pytest.approx(expected)
    half = pr.compare({"m": pr.ERM(loss=loss)}, X, y, WEIGHT, folds=2, metric=loss)
    assert fold(half, "m")[2][half.metric] == pytest.approx(expected / 2)
    assert "is half the mean unit deviance" in method(half)


def test_a_prediction_outside_the_range_ranks_last_and_says_why(tmp_path):
    models = {"ols": pr.OLS(), "theirs": lm.PoissonRegressor(alpha=0)}
    study = pr.compare(models, X, COUNTS, metric="poisson_deviance", out=tmp_path)
    study = pr.load_study(tmp_path)
    assert list(study.table.index) == ["theirs", "baseline", "ols"]
    assert study.table.loc["ols", "poisson_deviance"] == np.inf
    assert "poisson_deviance is infinite for ols" in study.verdict
    assert "where it predicts 0 or less" in study.warnings[0]
    assert np.isnan(study.test("ols", "theirs").p) and study.test("ols", "theirs", "mae").p > 0


@pytest.mark.parametrize("offset", ["log(years)", "log(x2)"])
def test_the_baseline_uses_the_offset(offset):
    table = YEARS if "years" in offset else YEARS.to_numpy()
    models = {"m": pr.ERM(loss="poisson", offset=offset), "theirs": lm.PoissonRegressor()}
    study = pr.compare(models, table, COUNTS, WEIGHT, folds=2, metric="poisson_deviance")
    rows, years = fold(study, "baseline")[0], YEARS["years"].to_numpy()
    train = np.setdiff1d(np.arange(N), rows["row"])
    rate = WEIGHT[train] @ COUNTS[train] / (WEIGHT[train] @ years[train])
    np.testing.assert_allclose(rows["prediction"], rate * years[rows["row"]], rtol=1e-6)
    assert f"beside the offset {offset}" in method(study)


def test_an_offset_that_sorts_the_target_is_no_leak():
    table = X.assign(days=np.random.default_rng(1).permutation(N) + 1)
    y = table["days"] // 10
    pr.compare({"m": pr.ERM(loss="poisson", offset="log(days)")}, table, y, folds=2)
    with pytest.warns(pr.DataWarning, match="'days' numbers the rows"):
        pr.compare({"m": pr.ERM(loss="poisson")}, table, y, folds=2)


@pytest.mark.parametrize(
    ("model", "table", "y", "metric"),
    [
        ({"loss": "poisson", "offset": "log(years)"}, YEARS, COUNTS, None),
        ({"loss": "poisson"}, X, COUNTS, {"tweedie_deviance": {"power": 1.5}}),
        ({"loss": "logistic", "class_weight": "balanced"}, X, NOISY > 1.5, None),
        ({}, X, TARGETS, None),
    ],
)
def test_tuning_scores_are_the_metric_on_inner_folds(model, table, y, metric):
    grid, rows = [0.001, 0.1, 10], np.arange(100)
    tuned = {"m": pr.ERM(**model, penalty={"ridge": pr.tune(grid)})}
    folds = [(rows, np.arange(100, N))]
    [record] = pr.compare(tuned, table, y, metric=metric, folds=folds).records_of("m")
    swept = {"m": pr.ERM(**model, penalty={"ridge": pr.sweep(grid)})}
    inner = pr.compare(swept, table[:100], y[:100], metric=metric)
    expected = inner.table.loc[inner.plan.models[:-1], inner.metric].to_numpy()
    [curve] = record.tuning
    # A shared path reports the model's own risk, which is half the deviance.
    found = np.multiply(curve["scores"], 2 if curve["y"] == "risk" else 1)
    np.testing.assert_allclose(found, expected, rtol=1e-2)
    assert float(record.chosen["ridge"]) == grid[expected.argmin()]


def test_no_target_swamps_the_others():
    models = {"ours": pr.OLS(), "theirs": lm.Ridge(1e3)}
    study = pr.compare(models, X, TARGETS, WEIGHT)
    assert "each in units of its standard deviation" in method(study)
    rescaled = pr.compare(models, X, TARGETS * [1e-9, 1e3], WEIGHT)
    pd.testing.assert_frame_equal(study.differences, rescaled.differences)
    assert study.best == "ours" and study.test("ours", "theirs").p < 0.05

    rows = study.predictions.query("model == 'theirs'")
    pair = rows[["target_grams", "target_metres"]], rows[["prediction_grams", "prediction_metres"]]
    options, means = {"sample_weight": WEIGHT[rows["row"]]}, study.table.loc["theirs"]
    assert means["r2"] == pytest.approx(reference.r2_score(*pair, **options))
    assert means["scaled_rmse"] ** 2 == pytest.approx(1 - means["r2"])
    assert means["rmse"] ** 2 == pytest.approx(reference.mean_squared_error(*pair, **options))
    assert "so grams, which varies most" in method(pr.compare(models, X, TARGETS, metric="mae"))


def test_a_test_set_has_its_targets_matched_by_name():
    test = X[100:], TARGETS[100:][["metres", "grams"]]
    study = pr.compare({"m": pr.OLS()}, X[:100], TARGETS[:100], test=test, metric="r2")
    expected = lm.LinearRegression().fit(X[:100], TARGETS[:100]).score(X[100:], TARGETS[100:])
    assert study.table.loc["m", "r2"] == pytest.approx(expected)
    assert study.models["m"].target_names_ == ["grams", "metres"]
    assert 0 < study.test("m", "baseline").p < 0.05


def test_labels_are_scored_one_by_one():
    theirs = MultiOutputClassifier(lm.LogisticRegression())
    study = pr.compare({"ours": LOGISTIC, "theirs": theirs}, X, LABELS, WEIGHT, folds=2)
    for model in study.plan.models:
        rows, weight, scores = fold(study, model)
        truth = np.column_stack([rows["target_wet"] == "yes", rows["target_hot"]])
        guess = np.column_stack([rows["prediction_wet"] == "yes", rows["prediction_hot"]])
        p, options = rows[["probability_wet", "probability_hot"]].values, {"sample_weight": weight}
        logs = [reference.log_loss(truth[:, j], p[:, j], **options) for j in (0, 1)]
        expected = {
            "log_loss": np.mean(logs),
            "error": reference.hamming_loss(truth, guess, **options),
            "auroc": reference.roc_auc_score(truth, p, **options),
            "average_precision": reference.average_precision_score(truth, p, **options),
        }
        assert scores[list(expected)].to_dict() == pytest.approx(expected)
        assert (scores["auroc"] > 0.75) == (model != "baseline")


def test_average_precision_is_tested_from_scores_too():
    models = {"hinge": pr.ERM(loss="hinge", penalty={"ridge": 0.01}), "ridge": lm.RidgeClassifier()}
    study = pr.compare(models, X, LABELS, metric="average_precision", repeats=2)
    wide = study.scores.pivot(index=["repeat", "fold"], columns="model", values=study.metric)
    gaps = wide["hinge"] - wide["baseline"]
    t = gaps.mean() / np.sqrt(gaps.var() * (1 / 10 + 1 / 4))
    assert study.test("hinge", "baseline").p == pytest.approx(2 * stats.t.sf(t, 9))
    assert study.table.index[-1] == "baseline"


def test_class_weights_train_but_do_not_score():
    y = NOISY > 1.5
    ours = pr.ERM(loss="logistic", class_weight="balanced")
    theirs = lm.LogisticRegression(alpha=0, class_weight="balanced", tol=1e-10)
    study = pr.compare({"ours": ours, "theirs": theirs}, X, y, folds=2)
    rows, _, scores = fold(study, "ours")
    assert scores["log_loss"] == pytest.approx(fold(study, "theirs")[2]["log_loss"], rel=1e-5)
    assert scores["error"] == pytest.approx((rows["target"] != rows["prediction"]).mean())


def test_quantiles_are_ranked_by_their_mean_pinball_loss():
    study = pr.compare({"m": pr.ERM(loss=TAUS)}, X, NOISY, WEIGHT, folds=2)
    rows, weight, scores = fold(study, "m")
    each = [
        reference.mean_pinball_loss(
            rows["target"], rows[f"prediction_q{tau}"], sample_weight=weight, alpha=tau
        )
        for tau in (0.1, 0.5, 0.9)
    ]
    assert list(study.metrics) == ["quantile"]
    assert scores["quantile"] == pytest.approx(np.mean(each))
    rows = fold(study, "baseline")[0]
    train = np.setdiff1d(np.arange(N), rows["row"])
    expected = np.quantile(NOISY[train], 0.9, weights=WEIGHT[train], method="inverted_cdf")
    np.testing.assert_allclose(rows["prediction_q0.9"], expected, rtol=1e-5)


def test_gaussian_models_are_ranked_by_their_likelihood():
    model = pr.ERM(loss="gaussian")
    study = pr.compare({"m": model}, X, NOISY, folds=2)
    for name in ("m", "baseline"):
        rows, _, scores = fold(study, name)
        density = stats.norm.logpdf(rows["target"], rows["prediction"], rows["sd"])
        assert study.metric == "gaussian" and scores["gaussian"] == pytest.approx(-density.mean())
    np.testing.assert_allclose(rows["sd"], NOISY.drop(rows["row"]).std(ddof=0), rtol=1e-5)
    assert pr.compare({"m": model, "ols": pr.OLS()}, X, NOISY, folds=2).metric == "rmse"


@pytest.mark.parametrize(
    ("model", "y", "columns", "pictures"),
    [
        (pr.OLS(), TARGETS, ["prediction_grams", "prediction_metres"], 2),
        (LOGISTIC, LABELS, ["probability_wet", "probability_hot"], 4),
        (pr.ERM(loss=TAUS), NOISY, ["prediction_q0.1", "prediction_q0.5"], 1),
        (pr.ERM(loss="gaussian"), NOISY, ["prediction", "sd"], 2),
        (pr.ERM(loss=Expectiles()), NOISY, ["prediction_0", "prediction_1"], 0),
        (pr.ERM(loss=Joint()), X.to_numpy()[::-1], ["prediction_y0", "prediction_y1"], 2),
    ],
    ids=["targets", "labels", "quantiles", "gaussian", "outputs", "joint"],
)
def test_a_run_folder_reopens_and_resumes(model, y, columns, pictures, tmp_path, request):
    def run():
        return pr.compare({"m": model}, X, y, test_fraction=0.4, out=tmp_path)

    study = run()
    assert (tmp_path / "report.html").read_text().count("<img") == 2 + pictures
    assert list(pd.read_csv(tmp_path / "predictions.csv"))[-2:] == columns
    request.getfixturevalue("no_fits")
    request.getfixturevalue("monkeypatch").setattr(report, "render", lambda *_: "")
    for again in (pr.load_study(tmp_path), resumed := run()):
        pd.testing.assert_frame_equal(again.differences, study.differences)
        pd.testing.assert_frame_equal(again.predictions, study.predictions)
    assert np.isfinite(study.differences["p"]).all()
    if study.metric == "loss":
        rows = study.plan.tests[0]
        risk = resumed.models["m"].risk(X.iloc[rows], np.asarray(y)[rows])
        assert study.table.loc["m", "loss"] == pytest.approx(risk)


GAP = np.where(np.arange(N) == 3, np.nan, 1)
POISSON, NEGATIVE = {"loss": "poisson"}, np.where(np.arange(N) == 7, -2, COUNTS)


@pytest.mark.filterwarnings("ignore:1 row")
@pytest.mark.parametrize(
    ("models", "y", "options", "message"),
    [
        ([POISSON], NEGATIVE * GAP, {}, "'m0': Poisson.* has -2 at position 7 "),
        ([POISSON], COUNTS, {"test": (YEARS[:9] + 1, NEGATIVE[:9])}, "position 7 of the test set"),
        ([{}], COUNTS, {"metric": "gamma_deviance"}, "metric gamma_deviance needs positive"),
        ([POISSON | {"offset": "log(yeers)"}], COUNTS, {}, "'m0'.*yeers.*years"),
        ([POISSON | {"offset": "log(a)"}], COUNTS, {}, "offset 'log.a.' is not finite"),
        ([{"loss": "logistic", "offset": "a"}], COUNTS % 3, {}, "added to one score"),
        ([{"loss": "logistic", "class_weight": {"si": 2}}], LABELS["wet"], {}, "names 'si'"),
        ([{"loss": "logistic", "class_weight": "balanced"}], LABELS, {}, "several labels"),
        ([{"loss": TAUS}, {}], NOISY, {}, "outputs q0.9, q0.1, q0.5, but 'm1' gives one"),
        ([{"loss": TAUS}, {"loss": {"quantile": {"tau": [0.2, 0.8]}}}], NOISY, {}, "cannot be"),
        ([pr.ERM(loss=Expectiles()), lm.Ridge()], NOISY, {}, "cannot be compared"),
        ([{"loss": TAUS}], NOISY, {"metric": "rmse"}, "rmse needs one prediction for each"),
        ([{}], NOISY, {"metric": TAUS}, "needs the outputs q0.9"),
        ([{"loss": "gaussian"}, {}], NOISY, {"metric": "gaussian"}, "'m1' gives none"),
        ([{"loss": TAUS}], TARGETS, {}, "y has 2 columns"),
        ([{}], NOISY, {"metric": "loss"}, "one loss of your own"),
        ([make_pipeline(StandardScaler(), SVR())], TARGETS, {}, "MultiOutputRegressor"),
        ([KNeighborsClassifier(), lm.LogisticRegression()], LABELS, {}, "'m1'.*MultiOutputCl"),
        ([{"loss": TAUS}], NOISY, {"simulator": "friedman"}, "Excess risk is for one target"),
    ],
)
def test_what_cannot_be_served_is_refused_before_any_fit(models, y, options, message, no_fits):
    with pytest.raises(pr.InputError, match=message):
        pr.compare({f"m{place}": model for place, model in enumerate(models)}, YEARS, y, **options)


def test_under_mae_the_baseline_predicts_the_median():
    models, skewed = {"median": pr.ERM(loss="absolute")}, np.exp(2 * X["b"])
    mae, absolute = (pr.compare(models, X[["a"]], skewed, metric=m) for m in ("mae", "absolute"))
    np.testing.assert_allclose(mae.scores["mae"], absolute.scores["absolute"])
