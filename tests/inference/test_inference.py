"""Summaries, intervals, posteriors and samples, against statsmodels and mathematics."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import predlearn as pr
from predlearn.linear.model import FittedProblem

SMALL_NETWORK = {"hypothesis": "perceptron", "solver": {"lightning": {"epochs": 30}}}


def rows(n=300, seed=0, noise="normal"):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 3)) * [1, 50, 0.01] + [0, 1000, 5]
    signal = X[:, 0] + (X[:, 1] - 1000) / 100
    return X, signal + getattr(random, noise)(size=n)


def same(ours, theirs, rtol=1e-6):
    np.testing.assert_allclose(ours, theirs, rtol=rtol)


class Poisson(torch.nn.Module):
    likelihood = True

    def forward(self, score, y):
        return score.exp() - y * score + torch.lgamma(y + 1)

    def inverse_link(self, score):
        return score.exp()


@pytest.mark.parametrize("n", [200, 30_000])
@pytest.mark.parametrize(
    ("cov", "name"), [("classical", "nonrobust"), ("sandwich", "HC0"), (None, "HC3")]
)
def test_weighted_least_squares_matches_statsmodels(cov, name, n):
    X, y = rows(n)
    weight = np.random.default_rng(1).exponential(3, n)
    ours = pr.OLS().fit(X, y, weight).summary(cov, level=0.9)
    theirs = sm.WLS(y, sm.add_constant(X), weight).fit(cov_type=name, use_t=True)
    same(ours.covariance, theirs.cov_params())
    bounds = ours.table[["ci_low", "ci_high"]]
    if cov != "classical":
        # Their intervals allow for the few heavy rows that count.
        ratio = np.ptp(bounds.to_numpy(), axis=1) / np.ptp(theirs.conf_int(0.1), axis=1)
        assert (ratio > 1).all() and (ratio < 1 + 40 / n).all()
    else:
        same(bounds, theirs.conf_int(0.1))
    same([ours.loglik, ours.adj_r2], [theirs.llf, theirs.rsquared_adj])


@pytest.mark.parametrize("cov", ["classical", "sandwich"])
@pytest.mark.parametrize("loss", ["logistic", "probit", "softmax", "poisson"])
def test_likelihoods_match_statsmodels(loss, cov):
    X, y = rows()
    y = {"softmax": np.digitize(y, [-1, 1]), "poisson": np.exp(y / 2).round()}.get(loss, y > 0)
    peer = {"logistic": sm.Logit, "probit": sm.Probit, "softmax": sm.MNLogit, "poisson": sm.Poisson}
    theirs = peer[loss](y, sm.add_constant(X)).fit(
        disp=0, cov_type="HC0" if cov == "sandwich" else "nonrobust"
    )
    own = {"softmax": "logistic", "poisson": Poisson()}.get(loss, loss)
    ours = pr.ERM(loss=own).fit(X, y).summary(cov)
    same(ours.table["se"], theirs.bse.T.ravel(), 1e-5)
    if cov == "classical":
        same(ours.table["p"], theirs.pvalues.T.ravel(), 1e-3)
    same([ours.loglik, ours.df_resid], [theirs.llf, theirs.df_resid])


def test_groups_give_errors_by_group():
    X, y = rows()
    groups = np.arange(300) // 6
    ours = pr.OLS().fit(X, y, groups=groups).summary()
    theirs = sm.OLS(y, sm.add_constant(X)).fit("pinv", "cluster", {"groups": groups}, use_t=True)
    assert ours.cov == "sandwich"
    same(ours.table["se"], theirs.bse)


@pytest.mark.parametrize("size", [1, 4])
def test_robust_p_values_of_a_mean_are_students(size):
    y, groups = rows(8 * size)[1], np.arange(8).repeat(size)
    model = pr.OLS().fit(np.zeros((8 * size, 1)), y, groups=groups if size > 1 else None)
    expected = stats.ttest_1samp(y.reshape(8, size).mean(1), 0).pvalue
    same(model.summary("sandwich").table.loc["intercept", "p"], expected)


@pytest.mark.parametrize(("loss", "size"), [("huber", 1), ("absolute", 1), ("squared", 5)])
@pytest.mark.parametrize("count", [1, 2])
def test_a_coefficient_that_few_rows_or_groups_decide_gets_no_p_value(loss, size, count):
    X, y = rows()
    groups = np.arange(300) // size
    model = pr.ERM(loss=loss).fit(np.c_[X, groups < count], y, groups=groups if size > 1 else None)
    summary = model.summary(draws=50)
    assert summary.table["p"].isna().tolist() == [False] * 4 + [True]
    assert "No p-values for x3" in str(summary)


def test_an_extreme_quantile_of_few_rows_gets_no_p_values():
    model = pr.ERM(loss={"quantile": {"tau": 0.99}}).fit(*rows(100))
    assert model.summary(draws=50).table["p"].isna().all()


def test_one_against_the_rest_has_the_errors_of_its_binary_fits():
    X, y = rows()
    y = np.digitize(y, [-1, 1])
    together = pr.ERM(loss="probit").fit(X, y).summary().table
    same(together.loc[2], pr.ERM(loss="probit").fit(X, y == 2).summary("sandwich").table, 1e-4)


@pytest.mark.parametrize("loss", ["squared", "huber", "logistic", "softmax"])
def test_the_bootstrap_agrees_with_the_sandwich(loss):
    X, y = rows(600)
    y = {"softmax": np.digitize(y, [-1, 1]), "logistic": y > 0}.get(loss, y)
    model = pr.ERM(loss=loss.replace("softmax", "logistic")).fit(X, y)
    same(
        model.summary("bootstrap", draws=600).table["se"],
        model.summary("sandwich").table["se"],
        0.13,
    )


def test_the_bootstrap_gives_the_medians_known_error_and_keeps_groups_whole():
    X, y = rows(1500)
    summary = pr.ERM(loss="absolute").fit(X, y).summary(draws=200)
    assert summary.cov == "bootstrap"
    same(summary.table["se"].iloc[1:], np.sqrt(np.pi / 2 / 1500) / X.std(0), 0.3)
    few, copies = pr.ERM(loss="absolute").fit(X[:200], y[:200]), np.arange(200).repeat(3)
    copied = pr.ERM(loss="absolute").fit(X[copies], y[copies], groups=copies)
    same(copied.summary(draws=50).table["se"], few.summary(draws=50).table["se"], 0.05)


def invalid_fits():
    X, y = rows(60)
    gaps = np.where(np.arange(60)[:, None] == 3, np.nan, X)
    x = np.c_[[0, 0, 0, 0, 1, 1, 1]]
    return {
        "penalty": lambda: pr.OLS(0.1).fit(X, y),
        'missing="drop"': lambda: pr.OLS().fit(gaps, y),
        "separation": lambda: pr.ERM(loss="logistic").fit(x, [0, 1, 0, 1, 1, 1, 1]),
        "too few rows": lambda: pr.OLS().fit(X[:3], y[:3]),
        "selected": lambda: pr.selection.forward(X, y).model,
        "uncertified": lambda: pr.ERM(solver={"lightning": {"epochs": 2}}).fit(X, y),
        "kink": lambda: pr.ERM(loss="absolute").fit(X, y > 1.5),
        "not convex": lambda: pr.ERM(loss="smooth_zero_one").fit(X, y > 0),
        "permutation_importance": lambda: pr.ERM("spline").fit(X, y),
    }  # fmt: skip


@pytest.mark.filterwarnings("ignore::predlearn.FitWarning")
@pytest.mark.parametrize("reason", invalid_fits())
@pytest.mark.parametrize("cov", [None, "bootstrap"])
def test_no_p_values_where_none_are_valid(reason, cov):
    summary = invalid_fits()[reason]().summary(cov)
    assert summary.table.drop(columns="coef").isna().all(axis=None)
    assert reason in str(summary) and summary.cov is None and np.isnan(summary.f_stat)


def test_dropping_gaps_restores_p_values():
    X, y = rows(60)
    gaps = np.where(np.arange(60)[:, None] == 0, np.nan, X)
    same(
        pr.OLS(missing="drop").fit(gaps, y).summary().table,
        pr.OLS().fit(X[1:], y[1:]).summary().table,
    )


@pytest.mark.parametrize(
    ("loss", "cov", "message"),
    [("absolute", "classical", "kink"), ("huber", "classical", "sandwich"), ("l2", "hc3", "HC3")],
)
def test_a_covariance_that_does_not_fit_the_loss_is_refused(loss, cov, message):
    with pytest.raises(pr.InputError, match=message):
        pr.ERM(loss=loss).fit(*rows()).summary(cov)


@pytest.mark.parametrize("changed", ["X", "theta"])
def test_a_change_after_the_fit_is_noticed(changed):
    X, y = rows()
    model = pr.OLS().fit(X, y)
    (X if changed == "X" else model.module_.theta.data)[1] += 1
    with pytest.raises(pr.InputError, match="changed since the fit"):
        model.summary()


@pytest.mark.parametrize("way", ["file", "pickle"])
def test_a_stored_model_keeps_its_inference_and_not_its_rows(way, tmp_path):
    def stored(model):
        model.save(tmp_path / "model")
        content = (tmp_path / "model").read_bytes() if way == "file" else pickle.dumps(model)
        assert X[7, 0].tobytes() not in content
        return pr.load(tmp_path / "model") if way == "file" else pickle.loads(content)

    X, y = rows()
    model = pr.OLS().fit(X, y)
    again = stored(model)
    for cov in (None, "HC3", "sandwich"):
        same(again.summary(cov).table, model.summary(cov).table)
    same(again.predict_interval(X), model.predict_interval(X))
    with pytest.raises(pr.InputError, match="training rows"):
        again.summary("bootstrap")
    assert copy.deepcopy(model).summary("bootstrap", draws=20).cov == "bootstrap"
    ridge = pr.OLS(0.1).fit(X, y).calibrate(*rows(seed=1))
    same(stored(ridge).predict_interval(X), ridge.predict_interval(X))
    same(stored(ridge).posterior().table(), ridge.posterior().table())


@pytest.mark.parametrize("arguments", [{"loss": "absolute"}, {"penalty": "lasso"}, SMALL_NETWORK])
def test_conformal_intervals_cover_new_rows(arguments):
    model = pr.ERM(**arguments).fit(*rows(noise="laplace"))
    with pytest.raises(pr.InputError, match="calibrate"):
        model.predict_interval(rows()[0])
    with pytest.raises(pr.InputError, match="training rows"):
        model.calibrate(*(part[:60] for part in rows(noise="laplace")))
    X, y = rows(5000, 2, "laplace")
    low, high = model.calibrate(*rows(3000, 1, "laplace")).predict_interval(X, 0.9).T
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(0.9, abs=0.02)


@given(st.integers(1, 60), st.sampled_from([0.5, 0.8, 0.95]))
def test_the_conformal_half_width_is_the_least_that_guarantees_the_level(count, level):
    model = pr.OLS().fit(np.c_[[0, 1, 2]], [0, 0, 0])
    model.calibrate(np.zeros((count, 1)), np.arange(1, count + 1))
    enough = [rank for rank in range(1, count + 1) if rank / (count + 1) >= level - 1e-12]
    if enough:
        same(
            model.predict_interval([[5]], level, sample_weight=4), [[-enough[0] / 2, enough[0] / 2]]
        )
    else:
        with pytest.raises(pr.InputError, match="calibration rows"):
            model.predict_interval([[5]], level)


def test_discrete_rows_are_not_mistaken_for_the_training_rows():
    X, y = np.random.default_rng(0).integers(0, 3, (2, 400))
    model = pr.OLS().fit(np.c_[X[:200]], y[:200]).calibrate(np.c_[X[200:]], y[200:])
    assert np.ptp(model.predict_interval([[1]])) == pytest.approx(2, abs=0.5)


def test_the_flat_prior_gives_the_classical_intervals():
    X, y = rows(25)
    model = pr.OLS().fit(X, y, np.arange(1, 26))
    posterior, bounds = model.posterior(), ["ci_low", "ci_high"]
    same(posterior.table()[bounds], model.summary("classical").table[bounds])
    same(posterior.credible_interval(X), model.predict_interval(X, kind="mean", cov="classical"))
    same(posterior.predict_interval(X, 0.8, 3), model.predict_interval(X, 0.8, sample_weight=3))
    same(posterior.sample(40_000, 0).std(), posterior.table()["sd"], 0.02)


@pytest.mark.parametrize("d", [4, 60])
def test_ridge_gives_the_normal_inverse_gamma_posterior(d):
    random = np.random.default_rng(0)
    X, y, new = random.normal(size=(20, d)), random.normal(size=20), random.normal(size=(3, d))
    posterior = pr.OLS(0.3, intercept=False, standardize=False).fit(X, y).posterior()
    spread = np.linalg.inv(X.T @ X + 20 * 0.3 * np.eye(d))
    mean = spread @ X.T @ y
    scale = np.sqrt((y @ y - y @ X @ mean) / 20 * (1 + np.diag(new @ spread @ new.T)))
    same(posterior.predict_interval(new).T, stats.t.interval(0.95, 20, new @ mean, scale))


def test_the_laplace_posterior_is_close_to_the_one_on_a_grid():
    X, y = rows(400)
    x, y = X[:, :1], np.where(y > 0, 1, -1)
    model = pr.ERM({"linear": {"intercept": False}}, "logistic", {"ridge": 0.01}, standardize=False)
    posterior, grid = model.fit(x, y).posterior(), np.linspace(0, 3, 3001)
    density = -np.logaddexp(0, -y[:, None] * x * grid).sum(0) - 400 * 0.01 * grid**2
    density = np.exp(density - density.max()) / np.exp(density - density.max()).sum()
    mean, chance = density @ grid, 1 / (1 + np.exp(-2 * grid))
    same(posterior.table()[["mean", "sd"]], [[mean, np.sqrt(density @ (grid - mean) ** 2)]], 0.02)
    same(posterior.predict_proba([[2]])[0, 1], density @ chance, 0.003)
    same(
        posterior.credible_interval([[2]]),
        [np.interp([0.025, 0.975], density.cumsum(), chance)],
        0.005,
    )


def test_a_softmax_posterior_does_not_depend_on_the_names_of_the_classes():
    X, y = rows()
    y = np.digitize(y, [-1, 1])
    first, second = (
        pr.ERM("linear", "logistic", {"ridge": 0.01}).fit(X, t).posterior() for t in (y, -y)
    )
    same(first.table().loc[2], second.table().loc[-2], 1e-5)
    bounds, chances = first.credible_interval(X[:5]), first.predict_proba(X[:5])
    assert ((bounds[..., 0] < chances) & (chances < bounds[..., 1])).all()


def test_samples_follow_the_fitted_distribution():
    X, y = rows()
    model = pr.OLS().fit(X, y)
    drawn = model.sample(X[:1], 5000, 0, sample_weight=4)[:, 0]
    expected = stats.norm(model.predict(X[:1])[0], model.summary().residual_sd / 2)
    assert stats.kstest(drawn, expected.cdf).pvalue > 0.01
    for loss, labels in [("probit", y > 0), ("logistic", pd.cut(y, 3, labels=list("abc")))]:
        model = pr.ERM(loss=loss).fit(X, labels)
        shares = (model.sample(X[:4], 20_000, 0)[..., None] == model.classes_).mean(0)
        np.testing.assert_allclose(shares, model.predict_proba(X[:4]), atol=0.015)
    with pytest.raises(pr.InputError, match="no distribution"):
        pr.ERM(loss="hinge").fit(X, y > 0).sample(X)


def test_the_training_rows_of_a_large_table_are_refused_for_calibration():
    X = np.random.default_rng(0).normal(size=(31_000, 100))
    model = pr.OLS(0.1).fit(X[1000:, 1:], X[1000:, 0]).calibrate(X[:1000, 1:], X[:1000, 0])
    with pytest.raises(pr.InputError, match="training rows"):
        model.calibrate(X[1000:, 1:], X[1000:, 0])


@pytest.mark.cuda
def test_the_weights_of_new_responses_may_be_on_a_gpu():
    X, noise = np.random.default_rng(0).normal(size=(2, 40, 1))
    model, weight = pr.OLS().fit(X, X + noise), torch.linspace(1, 2, 40)
    calibrated = copy.copy(model).calibrate(noise, X + noise, weight.cuda())
    for method in [
        model.predict_interval, calibrated.predict_interval, model.posterior().predict_interval,
        lambda X, sample_weight: model.sample(X, 2, 0, sample_weight),
    ]:  # fmt: skip
        expected = method(X, sample_weight=weight.numpy())
        np.testing.assert_array_equal(method(X, sample_weight=weight.cuda()), expected)


def test_a_summary_and_a_pickle_each_rebuild_the_design_once(monkeypatch):
    X, noise = np.random.default_rng(0).normal(size=(2, 40, 1))
    rebuilt, rebuild = [], FittedProblem.of
    monkeypatch.setattr(FittedProblem, "of", lambda *a, **k: rebuilt.append(1) or rebuild(*a, **k))
    pr.OLS().fit(X, X + noise).summary()
    assert len(rebuilt) == 1
    pickle.dumps(pr.OLS().fit(X, X + noise))
    assert len(rebuilt) == 2
