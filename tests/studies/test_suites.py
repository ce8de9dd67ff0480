"""Suites: ranks and tests across datasets, and a folder that grows."""

import signal

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import predlearn as pr
from predlearn.studies.judging.ranks import Ranking, signed_rank
from predlearn.studies.planning.tasks import for_task, infer_task

FITS = []


class Counted(Ridge):
    def fit(self, X, y):
        FITS.append(len(X))
        return super().fit(X, y)


def rows(seed, count=60):
    random = np.random.default_rng(seed)
    X = random.normal(size=(count, 2))
    return X, X @ [2, 1] + random.normal(size=count)


def ranking(scores):
    scores = np.asarray(scores, dtype=float)
    names = list("abcdefgh"[: scores.shape[1]])
    return Ranking(names, list(range(len(scores))), scores[:, None, :] - scores[:, :, None])


@pytest.mark.parametrize("count", [1, 6, 9, 30])
def test_signed_rank_test_matches_scipy(count):
    leads = np.random.default_rng(count).normal(0.5, size=count)
    assert signed_rank(leads)[1] == pytest.approx(stats.wilcoxon(leads, method="exact").pvalue)


def test_ties_and_zeros_match_a_permutation_test():
    leads = np.array([1, 1, -1, 2, 0, 3, 3, -2, 4.0])
    expected = stats.wilcoxon(leads, method=stats.PermutationMethod()).pvalue
    assert signed_rank(leads)[1] == pytest.approx(expected)
    assert signed_rank(np.zeros(4)) == (0, 1)


def test_mean_ranks_match_scipy():
    scores = np.random.default_rng(0).integers(3, size=(10, 4))
    expected = stats.rankdata(scores, axis=1).mean(0)
    np.testing.assert_allclose(ranking(scores).means[list("abcd")], expected)


@pytest.mark.parametrize(("models", "needed"), [(2, 6), (3, 7), (6, 10)])
def test_too_few_datasets_are_those_on_which_a_clean_sweep_proves_nothing(models, needed):
    few, enough = (ranking([np.arange(models)] * count) for count in (needed - 1, needed))
    assert "too few datasets" in few.sentence() and few.test("a", "b").p_holm >= 0.05
    assert "a beats b" in enough.sentence() and enough.test("b", "a").p_holm < 0.05
    assert (few.cliques(), enough.cliques()) == ([(0, models - 1)], [])


def test_bars_join_only_models_that_are_not_told_apart():
    found = ranking([[0, 1, 5, 6], [1, 0, 6, 5]] * 6)
    assert found.cliques() == [(0, 1), (2, 3)]
    assert "no clear winner" in found.sentence() and "though it beats c and d" in found.sentence()


@pytest.mark.parametrize("metric", ["rmse", "r2"])
def test_units_of_a_dataset_do_not_move_the_test(metric):
    models = {"light": Ridge(0.1), "heavy": Ridge(1)}
    plain = {str(seed): rows(seed) for seed in range(7)}
    scaled = {name: (X, y * 30.0 ** int(name) + 5) for name, (X, y) in plain.items()}
    one, other = (pr.compare_many(models, d, folds=3, metric=metric) for d in (plain, scaled))
    pd.testing.assert_frame_equal(one.differences, other.differences)
    assert 0 < one.test("light", "heavy").wins < 7 == one.test("light", "baseline").wins
    ranks = one.table.rank(axis=1, ascending=metric == "rmse").mean()
    assert one.ranks.to_dict() == pytest.approx(ranks.to_dict())


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (["a", "b", "c"], "classification"),
        ([-1.0, 1.0, np.nan], "classification"),
        (np.arange(90) % 3, "classification"),
        (np.eye(4, dtype=bool), "classification"),
        (np.random.default_rng(0).poisson(2, 300), "regression"),
        (np.random.default_rng(0).normal(45, 12, 3000).round(), "regression"),
        (np.arange(900) % 30 * 5, "regression"),
        (np.arange(90) % 3 + 0.5, "regression"),
    ],
)
def test_the_task_follows_the_target(y, task):
    assert infer_task(y) == task


@pytest.mark.parametrize(
    "y",
    [np.arange(260) % 26, np.tile([1, 2, 5, 7], 30), np.repeat([0, 1, 2], [90, 40, 4])],
    ids=["many", "gaps", "rare"],
)
def test_numbers_that_may_be_codes_need_a_task_or_models_of_one_kind(y):
    X = np.random.default_rng(0).normal(size=(len(y), 2))
    with pytest.raises(pr.InputError, match="could be class codes or quantities"):
        pr.compare_many({"linear": {}}, {"d": (X, y)})
    given = pr.compare_many({"linear": {}}, {"d": {"X": X, "y": y, "task": "regression"}}, folds=2)
    by_models = pr.compare_many({"linear": pr.OLS()}, {"d": (X, y)}, folds=2)
    pd.testing.assert_frame_equal(given.table, by_models.table)


def test_each_dataset_gets_the_study_of_its_own_task():
    X, y = rows(0)
    last = pr.by_task(regression=Ridge(), classification=LogisticRegression())
    models = {"ours": {"penalty": {"ridge": 0.1}}, "theirs": last}
    datasets = {"numbers": (X, y), "labels": lambda: {"X": X, "y": y > 0, "test_fraction": 0.5}}
    metric = pr.by_task(regression="mae", classification="brier")
    suite = pr.compare_many(models, datasets, folds=3, metric=metric)
    same = {"ours": pr.ERM(loss="logistic", penalty={"ridge": 0.1}), "theirs": LogisticRegression()}
    alone = pr.compare(same, X, y > 0, test_fraction=0.5, metric="brier")
    assert suite.table.loc["labels"].to_dict() == alone.table["brier"].to_dict()
    assert suite.studies["labels"].verdict == alone.verdict
    assert suite.studies["numbers"].metric == "mae" and "too few datasets" in suite.verdict
    inside = make_pipeline(StandardScaler(), Ridge(pr.by_task(regression=3, classification=4)))
    assert for_task(inside, "regression")[-1].alpha == 3


@pytest.mark.parametrize(
    "wrong",
    [
        {"loss": pr.by_task(regression="squared", classification="hinj")},
        {"loss": {"by_task": {"regression": "squared"}}},
        pr.OLS(),
    ],
)
def test_a_mistake_in_a_model_for_a_later_dataset_precedes_every_fit(wrong, tmp_path):
    (X, y), out = rows(0), tmp_path / "suite"
    counted = pr.by_task(regression=Counted(), classification=LogisticRegression())
    FITS.clear()
    with pytest.raises(pr.InputError, match=r"classification.*'wrong'"):
        pr.compare_many({"c": counted, "wrong": wrong}, {"a": (X, y), "b": (X, y > 0)}, out=out)
    assert not FITS and not out.exists()


def test_datasets_come_fail_and_go_without_costing_a_fit(tmp_path):
    def run(datasets):
        FITS.clear()
        return pr.compare_many({"ridge": Counted()}, datasets, out=tmp_path, folds=2, refit=False)

    def unreadable():
        raise OSError("no such disk")

    first = run({"a": rows(0, 40)})
    with pytest.warns(pr.FitWarning, match="2 dataset"):
        suite = run({"lost": unreadable, "a": rows(1, 40), "b": rows(2, 60)})
    assert set(FITS) == {30} and list(suite.failures["dataset"]) == ["lost", "a"]
    assert "lost, a" in suite.verdict and repr(pr.load_suite(tmp_path)) == repr(suite)
    assert list(pd.read_csv(tmp_path / "scores.csv")["dataset"].unique()) == ["b"]
    again = run({"a": rows(0, 40)})
    assert not FITS and again.table.equals(first.table) and "1 more dataset" in again.method


def test_names_stay_text_and_inside_the_folder(tmp_path):
    out, model = tmp_path / "deep" / "suite", r"=<b>$\x$"
    suite = pr.compare_many({model: Ridge()}, {"../../<i>": rows(0), "..": rows(1)}, out=out)
    assert len(list(out.glob("datasets/*/run.json"))) == len(list(tmp_path.rglob("run.json"))) == 2
    page = (out / "report.html").read_text("utf-8")
    assert "<b>" not in page and "<i>" not in page and "&lt;i&gt;" in page
    assert pd.read_csv(out / "ranks.csv")["model"][0] == f"'{model}"
    assert r"\x" not in suite.to_latex() and "<i>" not in suite.to_markdown()
    assert (out / "figures" / "critical-difference.pdf").read_bytes().startswith(b"%PDF")
    ax = suite.plot(Figure().add_subplot())
    assert ax.get_yticklabels()[0].get_text() == model.replace("$", r"\$")


def test_other_folders_and_bad_datasets_are_refused(tmp_path):
    (tmp_path / "thesis.tex").touch()
    for datasets, message in [
        ({"a": rows(0)}, "holds files"),
        ({"a": rows(0), "A": rows(1)}, "of its own"),
        ({"a": rows(0)[0]}, r"must be \(X, y\)"),
    ]:
        with pytest.raises(pr.InputError, match=message):
            pr.compare_many({"ridge": Ridge()}, datasets, out=tmp_path)
    with pytest.raises(pr.InputError, match="Every dataset failed"):
        pr.compare_many({"ridge": Ridge()}, {"a": rows(0)}, folds=1)


def test_a_deadline_ends_the_suite_and_the_same_call_resumes(tmp_path):
    class Late(Ridge):
        def fit(self, X, y):
            if len(X) == 30:
                signal.raise_signal(signal.SIGUSR1)
            return super().fit(X, y)

    def time_is_up(*_):
        raise TimeoutError

    given = {"late": Late()}, {"a": rows(0, 40), "b": rows(1, 60), "c": rows(2, 40)}
    before = signal.signal(signal.SIGUSR1, time_is_up)
    try:
        with pytest.raises(TimeoutError):
            pr.compare_many(*given, folds=2, out=tmp_path)
        assert "lack of scores: b, c" in pr.load_suite(tmp_path).verdict
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        resumed = pr.compare_many(*given, folds=2, out=tmp_path)
        assert resumed.scores.equals(pr.compare_many(*given, folds=2).scores)
    finally:
        signal.signal(signal.SIGUSR1, before)
