"""Choosing columns, against scikit-learn and exhaustive search."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from sklearn.linear_model import Lasso, lars_path

import predlearn as pr
from predlearn import selection
from predlearn.data.splits import RowStructure

TRUE = ["x0", "x1", "kind"]


def table(n=400, d=15, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(n, d)) + random.normal(size=(n, 1)) / 2).add_prefix("x")
    X["kind"], X["noise"] = random.choice(list("abcd"), (2, n))
    y = 2 * X.x0 - X.x1 + 2.5 * X.kind.isin(["a", "b"]) + random.normal(size=n)
    X["x1"] *= 1e4
    return X, y


def test_the_path_is_scikit_learns_and_its_plot_names_the_first_columns():
    X, y = table()
    X = X.select_dtypes(float)
    path = selection.lasso_path(X, y)
    for strength in path.sizes.index[[5, 40]]:
        peer = Lasso(strength / 2, tol=1e-12).fit((X - X.mean()) / X.std(ddof=0), y)
        np.testing.assert_allclose(path.sizes.loc[strength], peer.coef_, atol=1e-7)
    ax = pr.plots.lasso_path(path, ax=Figure().add_subplot())
    assert [text.get_text() for text in ax.get_legend().get_texts()][:2] == ["x0", "x1"]


@pytest.mark.parametrize(
    ("method", "loss", "options"),
    [("lasso", "squared", {}), ("lasso", "logistic", {}), ("forward", "squared", {}),
     ("forward", "logistic", {}), ("forward", "squared", {"criterion": "cv"}),
     ("forward", "absolute", {"size": 3}), ("stability", "squared", {"size": 4, "draws": 20})],
)  # fmt: skip
def test_each_method_finds_the_true_columns_whole(method, loss, options):
    X, y = table()
    found = getattr(selection, method)(X, y > 1 if loss == "logistic" else y, loss=loss, **options)
    assert set(TRUE) <= set(found.columns)
    # A lasso that is tuned for prediction is known to keep more than the truth.
    assert len(found.columns) <= (10 if method == "lasso" else 6)
    assert {"kind[b]", "kind[c]", "kind[d]"} <= set(found.model.terms_)
    assert found.summary().table["p"].isna().all()


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_forward_steps_are_those_of_an_exhaustive_search(loss):
    X, y = table(150, 30, seed=3)
    X, y = X.select_dtypes(float).to_numpy(), (y > 1 if loss == "logistic" else y).to_numpy()
    peer, chosen = sm.Logit if loss == "logistic" else sm.OLS, []
    for _ in range(5):
        fits = {
            j: peer(y, sm.add_constant(X[:, [*chosen, j]])).fit(disp=0)
            for j in set(range(30)) - set(chosen)
        }
        chosen.append(min(fits, key=lambda j: fits[j].bic))
    found = selection.forward(X, y, loss=loss, size=5)
    assert found.columns == [f"x{j}" for j in chosen]
    np.testing.assert_allclose(found.model.coef_, fits[chosen[-1]].params[1:], rtol=1e-5)
    np.testing.assert_array_equal(found.transform(X), X[:, chosen])


@pytest.mark.parametrize("method", ["lasso", "forward", "stability"])
def test_wide_noise_yields_next_to_nothing(method):
    noise = np.random.default_rng(1).normal(size=(60, 201))
    found = getattr(selection, method)(noise[:, 1:], noise[:, 0])
    assert len(found.columns) <= 1
    assert found.columns or "No column" in str(found.summary())


@pytest.mark.parametrize(("n", "size"), [(60, 12), (24, 9), (200, 3)])
def test_stability_counts_the_first_columns_of_scikit_learns_lasso_path(n, size):
    random = np.random.default_rng(n)
    # Columns this much alike leave the path and enter it again.
    X = random.normal(size=(n, 20)) + 3 * random.normal(size=(n, 3)) @ random.normal(size=(3, 20))
    y, weight = X @ random.normal(size=20) + random.normal(size=n), random.uniform(0.2, 2, n)
    Z = X / np.sqrt(np.cov(X.T, aweights=weight).diagonal())
    counts = np.zeros(20)
    for seed in np.random.SeedSequence(0).generate_state(9)[::2]:
        part = RowStructure(n).parts(2, int(seed))
        for rows in (part == 0, part == 1):
            both = np.column_stack([Z, y])[rows]
            both = (both - np.average(both, 0, weight[rows])) * np.sqrt(weight[rows, None])
            inside = np.abs(lars_path(both[:, :-1], both[:, -1], method="lasso")[2]) > 1e-12
            first = np.where(inside.any(1), inside.argmax(1), np.inf)
            counts[np.argsort(first)[: min(size, inside.any(1).sum())]] += 1
    found = selection.stability(X, y, weight, size=size, draws=10, independent=True).table
    np.testing.assert_allclose(found["frequency"][[f"x{j}" for j in range(20)]], counts / 10)


def test_stability_picks_one_of_two_copies_and_stops_at_an_exact_fit():
    X = np.random.default_rng(0).normal(size=(80, 6))
    X[:, 2], X[:, 5] = -3 * X[:, 1], 7.0
    found = selection.stability(X, X[:, 0] + 1e-4 * X[:, 1], size=5, draws=10).table["frequency"]
    assert (found["x0"], found["x1"] + found["x2"], found.sum()) == pytest.approx((1, 1, 2))


@pytest.mark.parametrize(("noise", "gap"), [(1.0, 1.0), (1e-7, 1.0), (1e-3, 1e-4)])
def test_forward_reports_accurate_risks_for_tight_fits_and_close_columns(noise, gap):
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 5))
    X[:, 1] = X[:, 0] + gap * X[:, 1]
    y = (X[:, 1] - X[:, 0]) / gap + 5 * X[:, 0] + noise * random.normal(size=200)
    steps = selection.forward(X, y, size=2).table
    assert set(steps["column"][1:]) == {"x0", "x1"}
    assert steps["risk"][2] == pytest.approx(
        sm.OLS(y, sm.add_constant(X[:, :2])).fit().ssr / 200, rel=1e-6, abs=0
    )


def test_split_inference_tests_on_groups_that_did_not_select():
    X, y = table()
    groups, seen = np.arange(400) // 4, []

    def select(X, y, groups):
        seen.extend(groups)
        return TRUE

    summary = selection.split_inference(X, y, groups=groups, select=select).summary()
    fresh = ~np.isin(groups, seen)
    alone = pr.OLS().fit(X.loc[fresh, TRUE], y[fresh], groups=groups[fresh]).summary()
    assert fresh.sum() == 200
    pd.testing.assert_frame_equal(summary.table, alone.table)
    assert selection.split_inference(X, y).summary().table.loc["x0", "p"] < 1e-10


def test_permutation_importance_is_twice_a_columns_share_of_the_variance():
    model, (X, y) = pr.OLS().fit(*table(3000)), table(5000, seed=1)
    importance = selection.permutation_importance(model, X, y)["importance"]
    expected = 2 * np.array([4 * 1.25, 1.25, 2.5**2 / 4])
    np.testing.assert_allclose(importance[TRUE], expected, rtol=0.1)
    assert importance.drop(TRUE).abs().max() < 0.02
    with pytest.raises(pr.InputError, match="training rows"):
        selection.permutation_importance(model, *table(3000))


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_permutation_importance_is_the_rise_in_risk_on_shuffled_tables(loss):
    X, y = table(300, 2)
    y = np.digitize(y, [0, 2]) if loss == "logistic" else y
    model, new = pr.ERM(loss=loss, penalty={"ridge": 0.1}).fit(X[:150], y[:150]), X[150:]
    found = selection.permutation_importance(model, new, y[150:], repeats=2)["importance"]
    random = np.random.default_rng(0)
    orders = [random.permutation(150) for _ in range(2)]
    for name in TRUE:
        risks = [model.risk(new.assign(**{name: new[name].array[o]}), y[150:]) for o in orders]
        assert found[name] == pytest.approx(np.mean(risks) - model.risk(new, y[150:]))


def test_permutation_importance_serves_a_network():
    X, y = table(300, 3)
    model = pr.ERM({"mlp": {"width": 16}}, "logistic", solver={"lightning": {"epochs": 60}})
    model.fit(X[:200], y[:200] > 1)
    found = selection.permutation_importance(model, X[200:], y[200:] > 1, loss="zero_one")
    assert set(found.index[:3]) == set(TRUE)


def test_a_misspelled_option_is_named():
    with pytest.raises(pr.InputError, match="Did you mean 'loss'"):
        selection.lasso(*table(), los="huber")


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("method", "options", "text"),
    [("lasso", {}, False), ("forward", {"criterion": "cv"}, True),
     ("stability", {"size": 2, "draws": 4}, False), ("stability", {"size": 2, "draws": 2}, True),
     ("split_inference", {"select": "forward"}, True)],
)  # fmt: skip
def test_a_gpu_selects_what_the_cpu_does(method, options, text):
    X, y = table(120, 3)
    X = X if text else X.select_dtypes(float)
    cpu, gpu = (getattr(selection, method)(X, y, device=d, **options) for d in ("cpu", "cuda"))
    assert (gpu.columns, gpu.model.device) == (cpu.columns, "cuda")
    pd.testing.assert_frame_equal(gpu.table, cpu.table, atol=1e-6)


@pytest.mark.cuda
def test_the_path_on_a_gpu_is_that_on_the_cpu():
    X, y = table(60, 2)
    cpu, gpu = (selection.lasso_path(X[["x0", "x1"]], y, device=d) for d in ("cpu", "cuda"))
    pd.testing.assert_frame_equal(gpu.sizes, cpu.sizes, atol=1e-6)
