"""What a study makes of identifiers, texts, ordered classes, seeds and heavy tails."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import predlearn as pr

RANDOM = np.random.default_rng(0)
NOISE, CLASSES = RANDOM.normal(size=200), np.arange(200) // 100
LOGISTIC = pr.ERM(loss="logistic", penalty={"ridge": 0.01})


@pytest.mark.parametrize("name", ["id", "ID", "patient_id", "PassengerId", "Unnamed: 0", "row"])
def test_a_numeric_identifier_is_refused_by_name(name):
    X = pd.DataFrame({name: np.arange(1, 201), "x": NOISE})
    with pytest.raises(pr.InputError, match=f"{name!r} looks like an identifier"):
        pr.compare({"m": LOGISTIC}, X, CLASSES)
    with pytest.raises(pr.InputError, match=f"{name!r} looks like an identifier"):
        pr.ERM(loss="logistic").fit(X, CLASSES)


def test_a_counter_that_gives_the_target_away_is_named_in_any_order_of_rows(tmp_path):
    order = np.random.default_rng(1).permutation(200)
    X = pd.DataFrame({"specimen": 1001 + np.arange(200), "x": NOISE}).iloc[order]
    with pytest.warns(pr.DataWarning, match="'specimen' numbers the rows"):
        pr.compare({"m": LOGISTIC}, X, CLASSES[order], out=tmp_path)
    assert "'specimen' numbers the rows" in repr(pr.load_study(tmp_path))


def test_quantities_and_repeated_codes_are_no_identifiers():
    X = pd.DataFrame({"acid": np.arange(200), "shop_id": np.arange(200) % 9})
    assert pr.compare({"ols": pr.OLS()}, X, X["acid"] / 50 + NOISE).best == "ols"


@pytest.mark.parametrize("form", [pd.Series, list, np.array])
def test_a_text_pipeline_gets_its_texts(form):
    y = np.random.default_rng(0).integers(2, size=60)
    texts = [f"{['dull', 'fine'][label]} film number{row}" for row, label in enumerate(y)]
    tuned = LogisticRegression(alpha=pr.tune([1, 0.1]))
    models = {"words": make_pipeline(CountVectorizer(), tuned)}
    assert pr.compare(models, form(texts), y).table.loc["words", "error"] == 0
    test = (form(texts[40:]), y[40:])
    assert pr.compare(models, form(texts[:40]), y[:40], test=test).best == "words"


def test_an_ordered_categorical_sets_the_order_of_the_classes(tmp_path):
    exposure = (NOISE + 2 * CLASSES)[:, None]
    y = pd.Series(pd.Categorical.from_codes(CLASSES, ["control", "case", "unused"], ordered=True))
    model = pr.ERM(loss="logistic").fit(exposure, y)
    assert model.classes_.tolist() == ["control", "case"] and model.coef_[0] > 1
    model.save(tmp_path / "model")
    assert (pr.load(tmp_path / "model").predict(exposure) == model.predict(exposure)).all()
    assert model.score(exposure, y) == model.score(exposure, y.astype(str)) > 0.8
    study = pr.compare({"m": model}, exposure, y, refit=True)
    assert study.plan.classes == study.models["m"].classes_.tolist() == ["control", "case"]
    chosen = pr.selection.split_inference(exposure, y, loss="logistic")
    assert chosen.model.coef_[0] > 1


def test_the_studys_seed_reaches_only_a_model_whose_seed_was_left_alone():
    X, solver = np.random.default_rng(2).normal(size=(200, 2)), {"lightning": {"epochs": 1}}
    # On noise the default network falls back on its linear model, which has no randomness.
    network = {"mlp": {"recipe": "plain"}}
    models = {
        "alone": pr.ERM(network, solver=solver),
        "written": {"hypothesis": network, "solver": solver},
        "fixed": pr.ERM(network, solver=solver, random_state=0),
    }
    first, second = (
        pr.compare(models, X[:100], NOISE[:100], test=(X[100:], NOISE[100:]), seed=seed).table[
            "mae"
        ]
        for seed in (0, 1)
    )
    assert first["alone"] == first["fixed"] == second["fixed"] != second["alone"]
    assert second["alone"] == second["written"]


@pytest.mark.parametrize("metric", ["rmse", "r2"])
def test_squared_errors_are_pooled_over_the_folds(metric):
    random = np.random.default_rng(3)
    X, weight = random.normal(size=(1000, 2)), random.uniform(0.5, 2, 1000)
    y = (random.random(1000) < 0.03) * random.lognormal(0, 2, 1000)
    models = {"ols": pr.OLS(), "median": pr.ERM(loss="absolute")}
    study = pr.compare(models, X, y, weight, metric=metric)
    reference = metrics.root_mean_squared_error if metric == "rmse" else metrics.r2_score
    expected = {
        name: reference(rows["target"], rows["prediction"], sample_weight=weight[rows["row"]])
        for name, rows in study.predictions.groupby("model")
    }
    assert study.table[metric].to_dict() == pytest.approx(expected)
    difference = study.test("ols", "median").difference
    assert difference == pytest.approx(expected["ols"] - expected["median"])


def test_tuning_on_r2_chooses_as_rmse_does():
    random = np.random.default_rng(4)
    X, y = random.normal(size=(200, 3)), (random.random(200) < 0.1) * random.lognormal(0, 2, 200)
    models = {"m": pr.ERM(loss=pr.tune(["squared", "absolute"]))}
    by_r2, by_rmse = (pr.compare(models, X, y, metric=m).fits["chosen"] for m in ("r2", "rmse"))
    assert by_r2.tolist() == by_rmse.tolist()


@pytest.mark.parametrize("flaw", ["gap", "repeat", "copies"])
def test_an_identifier_is_refused_despite_gaps_repeats_and_copies(flaw):
    X = pd.DataFrame({"id": np.arange(200.0), "x": NOISE})
    X.loc[3, "id"] = {"gap": np.nan, "repeat": 4, "copies": 3}[flaw]
    rows = np.arange(600 if flaw == "copies" else 200) % 200
    with pytest.raises(pr.InputError, match="'id' looks like an identifier"):
        pr.compare({"m": LOGISTIC}, X.iloc[rows], CLASSES[rows])


def test_numbered_patients_with_several_rows_are_named_if_they_sort_the_target():
    X = pd.DataFrame({"patient_id": np.arange(200) // 4, "x": NOISE})
    with pytest.warns(pr.DataWarning, match="'patient_id' numbers the rows"):
        pr.compare({"m": LOGISTIC}, X, CLASSES)


def test_a_column_of_durations_gives_no_warning():
    X = pd.DataFrame({"wait": pd.to_timedelta(NOISE, "D"), "x": np.roll(NOISE, 1)})
    assert pr.compare({"ols": pr.OLS()}, X, NOISE + np.roll(NOISE, 99)).best == "ols"


def test_another_order_of_levels_or_classes_does_not_resume(tmp_path):
    def run(levels, classes):
        grade = pd.Categorical.from_codes(np.arange(200) % 3, list("abc"), ordered=True)
        X = pd.DataFrame({"grade": grade.reorder_categories(list(levels)), "x": NOISE})
        pr.compare({"m": LOGISTIC}, X, pd.Categorical(CLASSES, classes, True), out=tmp_path)

    run("abc", [0, 1])
    run("abc", [0, 1])
    for changed in ("cab", [0, 1]), ("abc", [1, 0]):
        with pytest.raises(pr.InputError, match="other data"):
            run(*changed)
