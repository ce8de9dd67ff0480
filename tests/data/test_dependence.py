"""Copies and alike neighbours are found, and every split follows them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor

import predlearn as pr
from predlearn.data.dependence import Dependence
from predlearn.data.splits import RowStructure

LINEAR_AND_FLEXIBLE = {"ols": pr.OLS(), "near": KNeighborsRegressor(3, weights="distance")}


def linear(values):
    return values[:, 1:], values[:, 1] + values[:, 0]


def plain(seed=0, rows=300, features=8):
    return linear(np.random.default_rng(seed).normal(size=(rows, features + 1)))


def copied(seed=0, times=2):
    X, y = plain(seed)
    rows = np.random.default_rng(seed).permutation(np.arange(300).repeat(times))
    return X[rows], y[rows], rows


def drift(random, memory, *shape):
    noise = random.normal(size=shape)
    noise[1:] *= (1 - memory**2) ** 0.5
    return signal.lfilter([1], [1, -memory], noise, axis=0)


def drifting(seed=0):
    return linear(drift(np.random.default_rng(seed), 0.98, 500, 9))


def clustered(seed=0):
    random = np.random.default_rng(seed)
    return linear(random.normal(size=(50, 9)).repeat(10, 0) + 0.3 * random.normal(size=(500, 9)))


def find(X, y):
    return Dependence.find(X, y, classify=y.dtype.kind == "i")


def fold_of_each_row(study):
    return study.predictions.query("model == 'baseline'").sort_values("row")["fold"].to_numpy()


@pytest.mark.parametrize("rows", [copied, drifting, clustered])
@pytest.mark.parametrize("split", [{}, {"repeats": 3}, {"test_fraction": 0.25}])
def test_memorizing_wins_only_under_plain_shuffling(rows, split):
    X, y, *_ = rows()
    assert not pr.compare(LINEAR_AND_FLEXIBLE, X, y, **split).verdict.startswith("near beats ols")
    shuffled = pr.compare(LINEAR_AND_FLEXIBLE, X, y, independent=True, **split)
    assert shuffled.verdict.startswith("near beats ols")


@pytest.mark.parametrize("rows", [copied, drifting, clustered])
def test_the_default_split_names_no_false_winner(rows):
    X, y, *_ = rows(1)
    assert pr.compare(LINEAR_AND_FLEXIBLE, X, y).best != "near"


def test_the_method_and_the_report_say_what_was_found_and_done(tmp_path):
    X, y = drifting()
    study = pr.compare({"ols": pr.OLS()}, np.vstack([X, X[:7]]), np.append(y, y[:7]))
    said = (
        "7 rows are copies and neighbouring rows are alike, so every split keeps copies together "
        "and cuts the rows in unbroken blocks"
    )
    study.report(tmp_path / "report.html")
    assert said in (tmp_path / "report.html").read_text()
    assert said in repr(study)


def test_groups_time_and_given_folds_take_precedence():
    X, y = drifting()
    models, turn = {"ols": pr.OLS()}, np.arange(500) % 5
    grouped = pr.compare(models, X, y, groups=turn)
    assert grouped.plan.method == "5-fold cross-validation by groups"
    assert len(set(zip(turn, fold_of_each_row(grouped), strict=True))) == 5
    assert "alike" not in pr.compare(models, X, y, time=np.arange(500)).plan.method
    own = pr.compare(models, X, y, folds=KFold(5))
    assert (fold_of_each_row(own) == np.arange(500) // 100).all()
    assert "every split within the training rows" in own.plan.method


def test_tuning_within_a_fold_does_not_reward_memorizing():
    X, y, _ = copied(times=3)
    study = pr.compare({"knn": KNeighborsRegressor(pr.tune([1, 30]))}, X, y, folds=KFold(2))
    assert set(study.fits.query("model == 'knn'")["chosen"]) == {"n_neighbors=30"}


@pytest.mark.parametrize(
    "model", [pr.ERM("kernel"), pr.ERM("mlp", solver={"lightning": {"epochs": 40}})], ids=str
)
def test_a_fit_that_validates_itself_is_not_misled_by_copies(model):
    X, y, _ = copied(times=3)
    assert model.fit(X, y).risk(*plain(1, 2000)) < 1.45


def test_selection_is_not_misled_by_copies():
    X, y = plain(rows=60, features=30)
    X, y = np.tile(X, (5, 1)), np.tile(y, 5)
    assert len(pr.selection.forward(X, y).columns) <= 5
    assert len(pr.selection.lasso(X, y).columns) <= 3
    assert len(pr.selection.lasso(X, y, independent=True).columns) > 10
    seen = []
    pr.selection.split_inference(X, y, select=lambda X, y: seen.extend(y) or ["x0"])
    assert len(set(seen)) == 30


def test_a_drifting_test_set_counts_by_periods():
    study = pr.compare({"ols": pr.OLS()}, *plain(), test=drifting())
    assert study.plan.unit_name == "periods"
    assert pr.compare({"ols": pr.OLS()}, *plain(), test=plain(1)).plan.unit_name == "rows"


def test_a_test_set_that_was_cut_from_copied_rows_is_refused():
    X, y, _ = copied()
    arguments = ({"ols": pr.OLS()}, X[:200], y[:200])
    with pytest.raises(pr.InputError, match="of the 400 test rows are copies of training rows"):
        pr.compare(*arguments, test=(X[200:], y[200:]))
    assert pr.compare(*arguments, test=(X[200:], y[200:]), independent=True).best == "ols"


def test_a_rare_class_that_was_oversampled_is_found_among_text_and_gaps():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.integers(6, size=(300, 8)).astype(float)).assign(
        town=random.choice(["a", "b", None], 300), day=pd.Timestamp("2020-01-01")
    )
    X.iloc[::7, 0] = np.nan
    rows = random.permutation(np.append(np.arange(300), random.choice(20, 260)))
    found = find(X.iloc[rows], (rows < 20).astype(int)).copies
    assert (found == pd.factorize(rows)[0]).all()


def test_copied_images_are_found():
    images = np.random.default_rng(0).integers(256, size=(60, 3, 8, 8), dtype=np.uint8)
    rows = np.append(np.arange(60), [3, 3, 9])
    assert (find(images[rows], rows % 2).copies == rows).all()


def test_a_discrete_table_given_twice_keeps_its_chance_repeats_apart():
    random = np.random.default_rng(0)
    X, y = random.integers(2, size=(400, 5)), random.integers(2, size=400)
    assert set(np.bincount(find(np.tile(X, (2, 1)), np.tile(y, 2)).copies)) == {2}


def discrete_tables(random, n=400):
    noise, level = random.normal(size=n), random.integers(20, size=n)
    flags, hidden = random.integers(2, size=(n, 10)), random.integers(2, size=(n, 1))
    yield flags, (flags[:, 0] + noise > 0.5).astype(int)
    yield flags[:, :6], flags[:, :6].sum(1) % 2
    yield hidden ^ (random.random((n, 20)) < 0.05), hidden[:, 0]
    yield random.normal(size=(20, 6))[level], (noise > 0).astype(int)
    yield np.eye(20)[level], random.poisson(2, n).astype(float)
    yield pd.DataFrame({"level": level.astype(str)}), level % 2
    yield noise[:, None].round(1), (noise + random.normal(size=n)).round(1)
    yield flags[:, :2], np.exp(noise) * (random.random(n) < 0.6)


def sorted_tables(random, n=300):
    X, noise = random.normal(size=(n, 3)), random.normal(size=n)
    y, level = np.sin(3 * X[:, 0]) + X[:, 1] + 0.3 * noise, random.integers(20, size=n)
    labels = (y > 0).astype(int)
    shops = pd.DataFrame(X).assign(shop=level.astype(str))
    yield X[X[:, 0].argsort()], y[X[:, 0].argsort()]
    yield X[(-y).argsort()], -np.sort(-y)
    yield X[labels.argsort(kind="stable")], np.sort(labels)
    yield shops.iloc[level.argsort(kind="stable")], (y + level % 3)[level.argsort(kind="stable")]
    yield X, np.arange(n) % 3
    grid = np.indices((5, 5)).reshape(2, -1).T.repeat(n // 25, 0)
    yield grid, np.sin(grid.prod(1)) + 0.5 * noise


def rare_values(random, n=300):
    yield random.standard_cauchy((n, 3)), random.standard_cauchy(n)
    yield random.normal(size=(n, 3)), (random.random(n) < 0.02).astype(int)


@pytest.mark.parametrize("tables", [discrete_tables, sorted_tables, rare_values])
def test_chance_repeats_and_mere_sorting_are_no_dependence(tables):
    found = [
        [bool(find(X, y).findings()) for X, y in tables(np.random.default_rng(seed))]
        for seed in range(20)
    ]
    assert np.mean(found) <= 0.05 and np.mean(found, 0).max() <= 0.15


def test_dependence_is_found_beside_a_sorted_column_and_in_a_panel():
    random, n = np.random.default_rng(0), 300
    X, dates = random.normal(size=(n, 3)), pd.date_range("2020", periods=n)
    series, shared = drift(random, 0.95, n, 4), random.normal(size=(30, 3)).repeat(10, 0)
    panel = drift(random, 0.95, 30, 10, 4).reshape(n, 4)
    tables = [
        (pd.DataFrame(X).assign(day=dates), 3 * X[:, 0] + series[:, 0]),
        (np.column_stack([random.random(n).cumsum(), series[:, 1:]]), series[:, 0]),
        (np.column_stack([np.arange(n) // 10, shared[:, 1:]]), shared[:, 0] + X[:, 0]),
        (panel[:, 1:], panel[:, 0]),
        (series[:, 1:], (series[:, 0] > 0).astype(int)),
        (shared + 0.3 * X, np.arange(n) // 100),
    ]
    assert [find(*table).serial for table in tables] == [True] * len(tables)


def test_a_faint_drift_is_found_in_a_long_table():
    random = np.random.default_rng(0)
    effect = 0.25 * random.normal(size=100).repeat(1000)
    assert find(random.normal(size=(100_000, 2)), effect + random.normal(size=100_000)).serial


def test_independent_rows_keep_the_folds_of_plain_shuffling():
    models, (X, y) = {"ols": pr.OLS()}, plain()
    default, shuffled = (pr.compare(models, X, y, independent=flag) for flag in (False, True))
    assert (fold_of_each_row(default) == fold_of_each_row(shuffled)).all()


def test_blocks_are_unbroken_and_end_where_clusters_do():
    folds = fold_of_each_row(pr.compare({"ols": pr.OLS()}, *clustered()))
    cuts = np.flatnonzero(np.diff(folds)) + 1
    assert len(cuts) <= 20 and (cuts % 10 == 0).all()


@given(st.integers(0, 999), st.integers(2, 12), st.integers(1, 4), st.floats(1, 60))
def test_every_part_gets_rows_and_every_class_can_be_learned(seed, count, classes, span):
    random = np.random.default_rng(seed)
    original = np.sort(np.append(np.arange(120), random.integers(120, size=30)))
    labels = np.sort(np.append(np.arange(classes).repeat(8), random.integers(classes, size=120)))
    labels = labels[np.linspace(0, len(labels) - 1, 120).astype(int)][original]
    dependence = Dependence(original, random.random(150), span)
    for train, test in RowStructure(150, labels, dependence=dependence).folds(count, seed):
        assert len(test) and len(train) + len(test) == 150
        assert not set(original[train]) & set(original[test])
        assert set(labels[train]) == set(labels)


@pytest.mark.parametrize("split", [{}, {"test_fraction": 0.2}])
def test_groups_that_overlap_in_time_are_explained(split):
    X, y = plain(rows=360)
    ties = {"groups": np.arange(360) % 12, "time": np.arange(360) // 12}
    with pytest.raises(pr.InputError, match=r"groups overlap in time.*time alone"):
        pr.compare({"ols": pr.OLS()}, X, y, **ties, **split)
    with pytest.raises(pr.InputError, match=r"groups overlap in time.*time alone"):
        pr.OLS("cv").fit(X, y, **ties)


def test_a_summary_says_when_its_rows_look_dependent():
    X, y = drifting()
    assert "neighbouring rows are alike" in repr(pr.OLS().fit(X, y).summary())
    assert "independent" not in repr(pr.OLS().fit(*plain()).summary())
    assert "alike" not in repr(pr.OLS().fit(X, y, time=np.arange(500)).summary())


@pytest.mark.parametrize("shuffled", [False, True])
def test_an_oversampled_class_is_no_series(shuffled):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(400, 4)), (random.random(400) < 0.1).astype(int)
    rows = np.append(np.arange(400), random.choice(np.flatnonzero(y), 320))
    rows = random.permutation(rows) if shuffled else rows
    assert find(X[rows], y[rows]).findings() == ["320 rows are copies"]


def test_a_series_is_found_beside_an_oversampled_class():
    X, y = drifting()
    y = (y > np.quantile(y, 0.85)).astype(int)
    rows = np.append(np.arange(500), np.flatnonzero(y).repeat(4))
    assert find(X[rows], y[rows]).serial


@pytest.mark.parametrize("rows", [drifting, clustered])
@pytest.mark.parametrize("split", [{"folds": 100}, {"test_fraction": 0.01, "repeats": 60}])
def test_short_blocks_let_no_memorizer_win(rows, split):
    study = pr.compare(LINEAR_AND_FLEXIBLE, *rows(), **split)
    assert study.table.loc["ols", "rmse"] < study.table.loc["near", "rmse"]
    assert min(study.plan.train_sizes) >= 440


def test_a_margin_leaves_a_small_class_in_training():
    classes = (np.abs(np.arange(500) - 250) < 6).astype(int)
    rows = RowStructure(500, classes, dependence=Dependence(None, np.zeros(500), 40.0))
    assert all(classes[train].any() for train, _ in rows.folds(100, 0))
