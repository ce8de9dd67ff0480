"""Choosing columns, against scikit-learn and exhaustive search."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from sklearn.linear_model import Lasso

import predlearn as pr
from predlearn import selection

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
    ("method", "options"),
    [("lasso", {}), ("forward", {"criterion": "cv"}), ("stability", {"size": 4, "draws": 4}),
     ("split_inference", {"select": "forward"})],
)  # fmt: skip
def test_a_gpu_selects_what_the_cpu_does(method, options):
    X, y = table(120, 3)
    cpu, gpu = (getattr(selection, method)(X, y, device=d, **options) for d in ("cpu", "cuda"))
    assert (gpu.columns, gpu.model.device) == (cpu.columns, "cuda")
    pd.testing.assert_frame_equal(gpu.table, cpu.table, atol=1e-6)


@pytest.mark.cuda
def test_the_path_on_a_gpu_is_that_on_the_cpu():
    X, y = table(60, 2)
    cpu, gpu = (selection.lasso_path(X[["x0", "x1"]], y, device=d) for d in ("cpu", "cuda"))
    pd.testing.assert_frame_equal(gpu.sizes, cpu.sizes, atol=1e-6)
