"""Inference for generalized linear models and offsets, against statsmodels and SciPy."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import predlearn as pr

LOSSES = {1: "poisson", 1.5: "tweedie", 2: "gamma", 3: {"tweedie": {"power": 3}}}


def claims(power, n=400, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"age": random.normal(40, 10, n), "size": random.normal(size=n)})
    X["town"], X["years"] = random.choice(list("abc"), n), random.uniform(0.3, 5, n)
    mean = X["years"] * np.exp(0.02 * X["age"] - 0.4 * X["size"] + 0.5 * (X["town"] == "b") - 1)
    y = {1: random.poisson(mean), 1.5: random.gamma(2 * random.poisson(mean), 0.5)}
    return X, y.get(power, random.gamma(6, mean / 6)), random.integers(1, 4, n)


def design(X):
    dummies = pd.get_dummies(X.drop(columns="years"), dtype=float, drop_first=True)
    return sm.add_constant(dummies.to_numpy())


def peer(power, X, y, **weights):
    families, log = sm.families, sm.families.links.Log()
    named = {1: families.Poisson(), 2: families.Gamma(log), 3: families.InverseGaussian(log)}
    family = named.get(power, families.Tweedie(log, var_power=power))
    return sm.GLM(y, design(X), family, exposure=X["years"], **weights)


def fit(power, *rows, **arguments):
    return pr.ERM(loss=LOSSES[power], offset="log(years)", **arguments).fit(*rows)


@pytest.mark.parametrize("weights", ["relative", "counts"])
@pytest.mark.parametrize("power", LOSSES)
def test_a_classical_summary_is_statsmodels(power, weights):
    X, y, weight = claims(power)
    kind = "var_weights" if weights == "relative" else "freq_weights"
    theirs = peer(power, X, y, **{kind: weight}).fit(tol=1e-13)
    ours = fit(power, X, y, weight).summary("classical", weights=weights)
    columns = [theirs.params, theirs.bse, theirs.conf_int()]
    assert_allclose(ours.table.drop(columns=["stat", "p"]), np.column_stack(columns), rtol=1e-6)
    found = [ours.df_resid, ours.deviance, ours.null_deviance, ours.dispersion * ours.df_resid]
    wanted = [theirs.df_resid, theirs.deviance, theirs.null_deviance, theirs.pearson_chi2]
    assert_allclose(found, wanted, rtol=1e-6)
    assert_allclose([ours.loglik, ours.aic, ours.bic], [theirs.llf, theirs.aic, theirs.bic_llf])
    assert "null_deviance" in repr(ours)


@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_the_default_is_a_sandwich_and_a_stored_model_keeps_it_all(power, tmp_path):
    X, y, weight = claims(power)
    theirs = peer(power, X, y, var_weights=weight).fit(tol=1e-13)
    bread = np.linalg.inv(theirs.model.hessian(theirs.params, scale=1, observed=True))
    steps = theirs.model.score_obs(theirs.params, scale=1) @ bread
    model = fit(power, X, y, weight)
    assert model.summary().cov == "sandwich"
    assert_allclose(model.summary().covariance, steps.T @ steps, rtol=1e-5)
    assert_allclose(model.summary("bootstrap", draws=300).table.se, np.hypot.reduce(steps), 0.2)
    means = theirs.get_prediction(design(X), exposure=X["years"]).conf_int()
    assert_allclose(model.predict_interval(X, kind="mean", cov="classical"), means, rtol=1e-6)

    def answers(model):
        summaries = [repr(model.summary(c, draws=300)) for c in (None, "classical", "bootstrap")]
        arrays = [model.predict_interval(X, kind="mean"), model.posterior().credible_interval(X)]
        return summaries, np.c_[*arrays, model.sample(X, random_state=0)].tolist()

    model.save(tmp_path / "model")
    assert answers(pr.load(tmp_path / "model")) == answers(model)
    assert answers(pickle.loads(pickle.dumps(model))) == answers(model)


def test_errors_follow_groups_and_time():
    X, y, _ = claims(1)
    groups = np.arange(len(y)) // 5
    theirs = peer(1, X, y).fit(tol=1e-13, cov_type="cluster", cov_kwds={"groups": groups})
    assert_allclose(fit(1, X, y, None, groups).summary().table.se, theirs.bse, rtol=1e-6)
    timed = fit(1, X, y, None, None, np.arange(len(y))).summary()
    assert timed.cov == "HAC"
    assert_allclose(timed.table.se, theirs.bse, rtol=0.4)


def test_overdispersion_shows_and_widens_the_default_errors():
    X, y, _ = claims(1, 2000)
    plain, model = fit(1, X, y), fit(1, X, 4 * y)
    assert model.summary().dispersion == pytest.approx(4, rel=0.1)
    assert_allclose(model.summary().table.se, 2 * model.summary("classical").table.se, rtol=0.1)
    assert model.posterior().cov == "sandwich"
    assert_allclose(model.posterior().table().sd, plain.posterior().table().sd, rtol=0.1)
    assert np.isnan(fit(1, X, y / 2).summary().aic)


def test_the_posterior_under_a_ridge_is_laplaces():
    random = np.random.default_rng(1)
    X = np.c_[random.normal(size=(60, 2)) / 3, random.uniform(5, 9, 60)]
    y = random.poisson(X[:, 2] * np.exp(X[:, 0]))
    model = pr.ERM("linear", "poisson", {"ridge": 0.3}, offset="log(x2)", standardize=False)
    Z, mean = sm.add_constant(X[:, :2]), model.fit(X, y).predict(X)
    covariance = np.linalg.inv(Z.T * mean @ Z + 2 * 60 * 0.3 * np.diag([0, 1, 1]))
    half = stats.norm.isf(0.025) * np.sqrt((Z @ covariance * Z).sum(1))
    assert_allclose(
        model.posterior().credible_interval(X), mean[:, None] * np.exp(np.c_[-half, half])
    )


@pytest.mark.parametrize("loss", ["logistic", "probit"])
def test_a_classifier_keeps_its_offset(loss):
    X, y, _ = claims(1)
    y, offset = y > 2, np.log(X["years"])
    model = pr.ERM(loss=loss, offset="log(years)").fit(X, y)
    link = sm.families.links.Logit() if loss == "logistic" else sm.families.links.Probit()
    theirs = sm.GLM(y, design(X), sm.families.Binomial(link), offset=offset).fit(tol=1e-13)
    ours = model.summary("expected")
    assert_allclose([*ours.table.se, ours.aic], [*theirs.bse, theirs.aic], rtol=1e-6)
    assert_allclose(model.summary("sandwich").table.se, theirs.bse, rtol=0.2)
    bounds = theirs.get_prediction(design(X), offset=offset).conf_int()
    assert_allclose(model.posterior().credible_interval(X), bounds, atol=0.01)
    assert_allclose(model.posterior().predict_proba(X)[:, 1], theirs.mu, atol=0.02)
    assert_allclose(model.sample(X[:9], 4000, 0).mean(0), theirs.mu[:9], atol=0.03)


def test_an_offset_of_least_squares_moves_every_interval():
    X, y, _ = claims(2)
    (new, target, _), rest = claims(2, seed=1), X.drop(columns="years")
    ours, plain = pr.OLS(offset="years").fit(X, y), pr.OLS().fit(rest, y - X["years"])

    def answers(model, y):
        found = [model.predict_interval(new, kind=kind) for kind in ("mean", "prediction")]
        found += [model.posterior().predict_interval(new), model.sample(new, 2, 0).T]
        return np.hstack([*found, model.calibrate(new, y).predict_interval(new)])

    assert_allclose(
        answers(ours, target), answers(plain, target - new["years"]) + new[["years"]].values
    )


def test_class_weights_get_a_sandwich_and_no_likelihood():
    X, y, _ = claims(1)
    X, y = X.assign(years=1.0), y > 4
    model = pr.ERM(loss="logistic", class_weight={True: 5}).fit(X.drop(columns="years"), y)
    theirs = sm.GLM(y, design(X), sm.families.Binomial(), var_weights=1 + 4 * y)
    assert_allclose(model.summary().table.se, theirs.fit(tol=1e-13, cov_type="HC0").bse, rtol=1e-6)
    assert model.posterior().cov == "sandwich" and np.isnan(model.summary().aic)
    assert "counts" not in repr(model.summary())
    for arguments in ({"cov": "classical"}, {"weights": "counts"}):
        with pytest.raises(pr.InputError, match="class_weight"):
            model.summary(**arguments)


@pytest.mark.parametrize("weight", [None, 3.0])
@pytest.mark.parametrize("power", LOSSES)
def test_draws_follow_the_fitted_distribution(power, weight):
    X, y, _ = claims(power)
    model = fit(power, X, y)
    drawn, mean = model.sample(X[:1], 20_000, 0, weight)[:, 0], model.predict(X[:1])[0]
    scale = (1 if power == 1 else model.summary().dispersion) / (weight or 1)
    at, events = np.quantile(drawn, [0, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99]), np.arange(1, 200)[:, None]
    rate = 2 * np.sqrt(mean) / scale
    compound = stats.poisson.pmf(events, rate) * stats.gamma.cdf(at, events, scale=mean / rate)
    expected = {
        1: stats.poisson.cdf(at / scale + 1e-9, mean / scale),
        1.5: np.exp(-rate) + compound.sum(0),
        2: stats.gamma.cdf(at, 1 / scale, scale=mean * scale),
        3: stats.invgauss.cdf(at, mean * scale, scale=1 / scale),
    }
    assert_allclose((drawn[:, None] <= at).mean(0), expected[power], atol=0.012)


def test_a_lasso_learns_its_dispersion_from_calibration(tmp_path):
    X, y, _ = claims(2)
    model = fit(2, X, y, penalty={"lasso": 1e-3})
    for method in (model.sample, model.predict_interval):
        with pytest.raises(pr.InputError, match="calibrate"):
            method(X)
    model.calibrate(*claims(2, 4000, seed=1)[:2]).save(tmp_path / "model")
    loaded = pr.load(tmp_path / "model")
    assert (loaded.sample(X, 50, 0) / model.predict(X)).var() == pytest.approx(1 / 6, rel=0.1)
    assert_allclose(loaded.predict_interval(X), model.predict_interval(X))


@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_calibrated_intervals_cover_at_small_and_large_means_within_the_support(power):
    model = fit(power, *claims(power, 1000)[:2]).calibrate(*claims(power, 2000, seed=1)[:2])
    X, y, _ = claims(power, 6000, seed=2)
    low, high = model.predict_interval(X, level=0.9).T
    covered = ((low <= y) & (y <= high))[model.predict(X).argsort()].reshape(3, -1).mean(1)
    assert_allclose(covered, 0.9, atol=0.04)
    assert low.min() > 0 if power == 2 else low.min() == 0


def test_a_count_that_lies_on_a_bound_is_inside_it():
    random = np.random.default_rng(0)
    X = random.integers(0, 2, (600, 1))
    y = random.poisson(2 + 5 * X[:, 0])
    model = pr.ERM(loss="poisson").fit(X[:300], y[:300]).calibrate(X[300:], y[300:])
    mean = model.predict(X[300:])
    size = np.sort(np.abs(y[300:] - mean) / np.sqrt(mean))
    for level in (0.3, 0.5, 0.8, 0.9, 0.95):
        low, high = model.predict_interval(X[300:], level).T
        most = size[int(np.ceil(level * 301)) - 1]
        assert ((low <= y[300:]) & (y[300:] <= high)).sum() == (size <= most).sum()
        assert_allclose(high, mean + most * np.sqrt(mean))
