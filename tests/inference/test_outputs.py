"""Inference for several targets, labels and quantiles, and for a spread that varies."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import torch
from numpy.testing import assert_allclose
from scipy import stats

import predlearn as pr
from predlearn.inference.conformal import Calibration

QUANTILES = {"quantile": {"tau": [0.9, 0.1, 0.5]}}


def rows(loss="squared", n=200, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(n, 3)), columns=["a", "b", "shift"])
    score = np.c_[X["a"] / 2, -X["b"] / 2] + X[["shift"]].to_numpy()
    noisy = score + random.normal(size=(n, 2)) * np.exp(X[["a"]].to_numpy() / 2) * [1, 50]
    others = {
        "poisson": random.poisson(np.exp(score)),
        "gamma": random.gamma([2, 8], np.exp(score)),
        "logistic": np.where(score > random.logistic(size=(n, 2)), ["yes", "up"], ["no", "down"]),
    }
    return X, pd.DataFrame(others.get(loss, noisy), columns=["u", "v"])


@pytest.mark.parametrize("loss", ["squared", "huber", "poisson", "gamma", "logistic"])
def test_several_targets_get_what_separate_fits_do(loss, tmp_path):
    (X, y), weight = rows(loss), np.linspace(1, 2, 200)
    pr.ERM(loss=loss, offset="shift").fit(X, y, weight).save(tmp_path / "model")
    model = pr.load(tmp_path / "model")
    summary = model.summary()
    assert summary.table.index.names == ["target", "term"] and "df_resid" in repr(summary)
    assert summary.covariance.loc["u", "v"].isna().all(axis=None)
    for place, name in enumerate(y):
        alone = pr.ERM(loss=loss, offset="shift").fit(X, y[name], weight)
        own = alone.summary()
        assert summary.cov == own.cov
        assert_allclose(summary.table.loc[name], own.table, rtol=1e-5, atol=1e-12)
        assert_allclose(summary.covariance.loc[name, name], own.covariance, rtol=1e-5)
        for statistic in ("r2", "deviance", "dispersion", "aic"):
            assert_allclose(getattr(summary, statistic)[name], getattr(own, statistic))
        if loss in ("squared", "poisson", "gamma"):
            mean = model.predict_interval(X, kind="mean")[:, place]
            assert_allclose(mean, alone.predict_interval(X, kind="mean"), rtol=1e-6)
        if loss == "squared":
            assert_allclose(model.predict_interval(X)[:, place], alone.predict_interval(X))
        if loss == "logistic":
            assert f"{name}: {own.notes[0]}" in summary.notes
            drawn = model.sample(X[:5], 4000, 0)[..., place] == alone.classes_[1]
            assert_allclose(drawn.mean(0), alone.predict_proba(X[:5])[:, 1], atol=0.03)
            continue
        if loss != "huber":
            ours, theirs = model.sample(X[:2], 3000, 0)[..., place], alone.sample(X[:2], 3000, 1)
            assert stats.ks_2samp(ours, theirs, method="asymp").statistic.max() < 0.05
        held, target = rows(loss, seed=1)
        joint = pr.load(tmp_path / "model").calibrate(held, target[["v", "u"]], weight)
        bounds = alone.calibrate(held, target[name], weight).predict_interval(
            X, 0.8, sample_weight=2
        )
        assert_allclose(joint.predict_interval(X, 0.8, sample_weight=2)[:, place], bounds, 1e-5)


@pytest.mark.parametrize("loss", ["squared", "poisson", "logistic"])
def test_the_posterior_of_several_targets_is_that_of_separate_fits(loss, tmp_path):
    X, y = rows(loss)
    pr.ERM("linear", loss, {"ridge": 0.05}, offset="shift").fit(X, y).save(tmp_path / "model")
    joint = pr.load(tmp_path / "model").posterior()
    # The loss is the mean over two targets, so each one's ridge counts twice.
    alone = pr.ERM("linear", loss, {"ridge": 0.1}, offset="shift").fit(X, y["v"]).posterior()
    assert_allclose(joint.table().loc["v"], alone.table(), rtol=1e-5)
    assert_allclose(joint.credible_interval(X)[:, 1], alone.credible_interval(X), rtol=1e-5)
    drawn = joint.sample(4000, 0)
    assert_allclose(drawn["v"].std(), alone.table().sd, rtol=0.05)
    assert abs(drawn["u", "a"].corr(drawn["v", "a"])) < 0.05
    if loss == "logistic":
        assert_allclose(joint.predict_proba(X)[:, 1], alone.predict_proba(X)[:, 1], rtol=1e-5)
    if loss == "squared":
        assert_allclose(joint.predict_interval(X)[:, 1], alone.predict_interval(X), rtol=1e-5)


def test_several_targets_under_a_penalty_without_a_form_have_their_fit_but_no_errors():
    class Quartic(pr.penalties.Penalty):
        def measure(self, weights):
            return weights.pow(4).sum()

    (X, y), brief = rows(), {"lightning": {"epochs": 2}}
    model = pr.ERM(penalty=Quartic(0.1), solver=brief).fit(X, y)
    assert model.summary().table.se.isna().all()
    assert model.summary().r2.mean() == pytest.approx(model.score(X, y))


def test_several_targets_notice_changed_rows():
    X, y = (part.to_numpy().copy() for part in rows())
    model = pr.OLS().fit(X, y)
    X[:, 1] = X[::-1, 1]
    with pytest.raises(pr.InputError, match="changed since the fit"):
        model.summary()


def test_a_list_of_quantiles_has_a_table_for_each_and_intervals_between_them():
    X, y = rows()
    model = pr.ERM(loss=QUANTILES, offset="shift").fit(X, y["u"])
    alone = pr.ERM(loss={"quantile": {"tau": 0.1}}, offset="shift").fit(X, y["u"])
    assert_allclose(model.summary(draws=20).table.loc[0.1], alone.summary(draws=20).table, 1e-4)
    assert_allclose(model.predict_interval(X, 0.8), model.predict(X)[:, [1, 0]])
    with pytest.raises(pr.InputError, match=r"level=0\.8.*calibrate"):
        model.predict_interval(X)
    for refused in (model.posterior, lambda: model.sample(X)):
        with pytest.raises(pr.InputError, match="poisson"):
            refused()


class OwnNormal(pr.losses.Loss):
    outputs, smooth = 2, True

    def forward(self, score, y):
        return score[:, 1] + ((y - score[:, 0]) / score[:, 1].exp()) ** 2 / 2


def test_the_errors_of_a_mean_and_a_log_sd_are_those_of_the_likelihood(tmp_path):
    X, y = rows()
    Z, target = sm.add_constant(X[["a", "b"]].to_numpy()), (y["u"] - X["shift"]).to_numpy()
    pr.ERM(loss="gaussian", offset="shift").fit(X, y["u"]).save(tmp_path / "model")
    model = pr.load(tmp_path / "model")
    summary = model.summary()

    def losses(theta):
        mean, log_sd = theta.view(2, 3) @ torch.tensor(Z).T
        return -torch.distributions.Normal(mean, log_sd.exp()).log_prob(torch.tensor(target))

    theta = torch.tensor(summary.table.coef.to_numpy())
    bread = torch.autograd.functional.hessian(lambda t: losses(t).sum(), theta).inverse()
    steps = torch.autograd.functional.jacobian(losses, theta, vectorize=True) @ bread
    assert summary.table.index.unique("output").tolist() == ["mean", "log_sd"]
    assert_allclose(summary.covariance, steps.T @ steps, rtol=1e-5)
    assert_allclose(model.summary("classical").covariance, bread, rtol=1e-5)
    assert summary.aic == pytest.approx(2 * float(losses(theta).sum()) + 12)
    mean, sd = model.predict(X), np.exp(model.decision_function(X)[:, 1])
    half = 1.959964 * np.sqrt((Z @ bread[:3, :3].numpy() * Z).sum(1))
    bounds = model.predict_interval(X, kind="mean", cov="classical")
    assert_allclose(bounds, np.c_[mean - half, mean + half], atol=1e-6)
    assert_allclose(model.posterior().credible_interval(X), model.predict_interval(X, kind="mean"))
    assert_allclose(model.predict_interval(X, 0.7).T, stats.norm.interval(0.7, mean, sd))
    assert stats.kstest(((model.sample(X, 20, 0) - mean) / sd).ravel(), "norm").pvalue > 0.01
    own = pr.ERM(loss=OwnNormal()).fit(X[["a", "b"]], target)
    assert_allclose(own.summary().table.se, summary.table.se, rtol=1e-4)
    assert_allclose(own.summary("bootstrap", draws=40).table.se, summary.table.se, rtol=0.4)
    with pytest.raises(pr.InputError, match="one prediction for each target"):
        own.calibrate(X[["a", "b"]] + 1, target)


@pytest.mark.parametrize("loss", ["gaussian", QUANTILES], ids=str)
def test_calibration_holds_exactly_its_share_at_any_level(loss, tmp_path):
    (X, y), (held, target) = rows(), rows(n=199, seed=1)
    model = pr.ERM(loss=loss, offset="shift").fit(X, y["u"]).calibrate(held, target["u"])
    model.save(tmp_path / "model")
    for level in (0.2, 0.8, 0.99):
        low, high = pr.load(tmp_path / "model").predict_interval(held, level).T
        assert ((low - 1e-9 <= target["u"]) & (target["u"] <= high + 1e-9)).sum() == 200 * level
        assert np.corrcoef(high - low, held["a"])[0, 1] > 0.7


def test_quantiles_that_coincide_still_cover():
    random = np.random.default_rng(0)
    X = np.c_[random.integers(0, 2, 900), random.normal(size=900)]
    y = X[:, 0] * random.exponential(size=900)
    model = pr.ERM(loss=QUANTILES).fit(X[:300], y[:300]).calibrate(X[300:600], y[300:600])
    low, high = model.predict_interval(X[600:], 0.9).T
    assert ((low - 1e-6 <= y[600:]) & (y[600:] <= high + 1e-6)).mean() > 0.87
    assert (high - low).max() < 5


@pytest.mark.parametrize("name", ["gaussian", "quantile"])
def test_a_calibrated_network_covers_within_each_third_of_the_noise_level(name):
    script = runpy.run_path(str(Path(__file__).parents[2] / "experiments/interval_coverage.py"))
    brief = {"lightning": {"epochs": 40}}
    rates = script["by_noise_level"](script["NETWORKS"][name], "rising", 0, 2000, solver=brief)
    assert_allclose(rates, 0.9, atol=0.04)


def test_strata_of_the_spread_keep_the_guarantee_exactly():
    """Each of 1,200 rows is in turn the new one, so the covered share is the probability."""
    random, loss = torch.Generator().manual_seed(0), pr.losses.Gaussian()
    score = torch.randn(1200, 2, generator=random).double()
    # The fitted SDs are too even.
    y = score[:, 0] + (2 * score[:, 1]).exp() * torch.randn(1200, generator=random)
    whole, covered = Calibration.of(loss, score, y, torch.ones_like(y)), []
    for new, others in enumerate(~torch.eye(1200, dtype=torch.bool)):
        calibration = Calibration(whole.sizes[others], 1.0, whole.spreads[others])
        [[low, high]] = calibration.interval(loss, score[[new]], 0.9, y.new_ones(1))
        covered.append(bool(low <= y[new] <= high))
    assert np.array(covered)[score[:, 1].argsort()].reshape(3, -1).sum(1).tolist() == [360] * 3
