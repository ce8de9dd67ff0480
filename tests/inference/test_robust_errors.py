"""Default errors under unequal noise, groups and time, and what withholds them."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import torch
from scipy import signal, stats

import predlearn as pr

BOUNDS = ["ci_low", "ci_high"]


def same(ours, theirs, rtol=1e-6):
    np.testing.assert_allclose(ours, theirs, rtol=rtol)


def autoregression(random, r, n):
    steps = random.normal(size=n)
    steps[1:] *= np.sqrt(1 - r**2)
    return signal.lfilter([1], [1, -r], steps)


def lognormal(seed):
    random = np.random.default_rng(seed)
    x = random.lognormal(size=200)
    return x[:, None], x + x * random.normal(size=200)


def series(seed, n=200, r=0.9):
    random = np.random.default_rng(seed)
    x = autoregression(random, r, n)
    return x[:, None], x + autoregression(random, r, n)


def treated_groups(treated):
    random, groups = np.random.default_rng(0), np.arange(20).repeat(10)
    X = np.c_[groups < treated, random.normal(size=200)]
    return X, random.normal(size=20)[groups] + random.normal(size=200), groups


def holds_one(bounds):
    low, high = np.ravel(bounds)
    return low <= 1 <= high


def test_least_squares_covers_where_far_rows_are_noisy():
    covered = []
    for seed in range(80):
        model = pr.OLS().fit(*lognormal(seed))
        tables = model.summary().table, model.posterior().table()
        covered.append([holds_one(table.loc["x0", BOUNDS]) for table in tables])
    assert model.summary().cov == model.posterior().cov == "HC3"
    assert np.mean(covered, 0).min() >= 0.92


def test_a_stored_spline_keeps_its_robust_posterior(tmp_path):
    X, y = lognormal(0)
    model = pr.ERM("spline", penalty={"roughness": 0.01}).fit(X, y)
    model.save(tmp_path / "model")
    loaded = pr.load(tmp_path / "model").posterior()
    assert loaded.cov == "HC3"
    same(loaded.credible_interval(X), model.posterior().credible_interval(X))


@pytest.mark.parametrize("unit", [1e-90, 1e90])
def test_errors_over_time_do_not_depend_on_units(unit):
    X, y = series(0)
    plain, scaled = (pr.OLS().fit(X, y * u, time=np.arange(200)).summary() for u in (1, unit))
    same(scaled.table["p"], plain.table["p"])


def test_hc3_is_hardly_wider_under_equal_noise():
    random = np.random.default_rng(0)
    models = [
        pr.OLS().fit(random.normal(size=(200, 3)), random.normal(size=200)) for _ in range(20)
    ]
    widths = [
        [np.ptp(m.summary(cov).table[BOUNDS].to_numpy(), axis=1) for m in models]
        for cov in (None, "classical")
    ]
    assert 1 < np.mean(np.divide(*widths)) < 1.05


def test_hc3_has_the_freedom_of_the_smaller_of_two_samples():
    y, x = np.random.default_rng(0).normal(size=400), np.arange(400) >= 4
    row = pr.OLS().fit(x[:, None], y).summary().table.loc["intercept"]
    same((row["ci_high"] - row["coef"]) / row["se"], stats.t.ppf(0.975, 3))


def test_a_row_that_is_fitted_exactly_costs_only_its_own_error():
    X, y = series(0, 60, 0.0)
    model = pr.OLS().fit(np.c_[X, np.arange(60) == 0], y)
    summary = model.summary()
    same(summary.table["se"][:2], sm.OLS(y[1:], sm.add_constant(X[1:])).fit("pinv", "HC3").bse)
    assert np.isnan(summary.table.loc["x1", "p"]) and "x1: a single row" in str(summary)
    with pytest.warns(pr.FitWarning, match="1 of 2 rows"):
        bounds = model.predict_interval([[0, 0], [0, 1]], kind="mean")
    assert np.isnan(bounds).tolist() == [[False, False], [True, True]]


def test_intervals_cover_under_autocorrelation():
    covered = []
    for seed in range(80):
        model = pr.OLS().fit(*series(seed), time=np.arange(200))
        found = model.summary().table.loc["x0", BOUNDS], model.predict_interval([[1]], kind="mean")
        covered.append([holds_one(bounds) for bounds in found])
    assert model.summary().cov == "HAC" and np.mean(covered, 0).min() >= 0.9


@pytest.mark.parametrize(("loss", "factor"), [("squared", 1), ("huber", 1), ("absolute", 1.1)])
def test_errors_over_time_reach_the_known_long_run_variance(loss, factor):
    # The product of two AR(r) series is AR(r ** 2).
    n, r = 3000, 0.8
    (X, y), order = series(0, n, r), np.random.default_rng(0).permutation(n)
    time = pd.date_range("2020-01-01", periods=n)
    summary = pr.ERM(loss=loss).fit(X[order], y[order], time=time[order]).summary(draws=100)
    same(summary.table.loc["x0", "se"], factor * np.sqrt((1 + r**2) / (1 - r**2) / n), 0.2)
    assert "allow for dependence" in str(summary)


@pytest.mark.parametrize("classes", [2, 3])
def test_copies_at_the_same_time_add_nothing(classes):
    (X, y), copies = series(0), np.arange(200).repeat(3)
    y = np.digitize(y, [0, 1][: classes - 1])
    once = pr.ERM(loss="logistic").fit(X, y, time=np.arange(200)).summary()
    thrice = pr.ERM(loss="logistic").fit(X[copies], y[copies], time=copies).summary()
    assert once.cov == "HAC" and once.table["se"].notna().all()
    same(thrice.table, once.table, 1e-4)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize("shared", ["shop", "week"])
def test_a_panel_allows_for_both_its_groups_and_its_times(shared, loss):
    random = np.random.default_rng(0)
    codes = {"shop": np.tile(np.arange(30), 30), "week": np.arange(30).repeat(30)}
    x, noise = random.normal(size=(2, 30))[:, codes[shared]] + random.normal(size=(2, 900)) / 2
    fits = [(codes["shop"], codes["week"]), (codes[shared], None), (None, None)]
    both, right, neither = (
        pr.ERM(loss=loss).fit(x[:, None], noise, None, *ties).summary(draws=60).table["se"]
        for ties in fits
    )
    same(both, right, 0.45)
    assert (both > 2 * neither).all()


def test_a_short_panel_gets_errors_by_group_and_says_so():
    X, y = series(0, r=0.0)
    groups, time = np.divmod(np.arange(200), 4)
    summary = pr.OLS().fit(X, y, groups=groups, time=time).summary()
    same(summary.table, pr.OLS().fit(X, y, groups=groups).summary().table)
    assert "ignore any dependence over time" in str(summary)
    assert "independent periods" in str(pr.OLS().fit(X, y, time=time // 2).summary())
    with pytest.raises(pr.InputError, match="time="):
        pr.OLS().fit(X, y).summary("HAC")


@pytest.mark.parametrize("ties", ["groups", "time"])
@pytest.mark.parametrize("ridge", [0, 0.1])
def test_a_posterior_refuses_dependent_rows(ties, ridge):
    X, y, groups = treated_groups(8)
    model = pr.OLS(ridge).fit(X, y, **{ties: groups})
    with pytest.raises(pr.InputError, match=f"was given {ties}"):
        model.posterior()
    assert model.sample(X).shape == y.shape


@pytest.mark.parametrize("way", ["fresh", "file", "pickle"])
@pytest.mark.parametrize("kind", ["mean", "prediction"])
def test_a_prediction_that_few_groups_decide_is_withheld(kind, way, tmp_path):
    X, y, groups = treated_groups(2)
    model = pr.OLS().fit(X, y, groups=groups)
    if way == "file":
        model.save(tmp_path / "model")
        model = pr.load(tmp_path / "model")
    model = pickle.loads(pickle.dumps(model)) if way == "pickle" else model
    with pytest.warns(pr.FitWarning, match="too few groups"):
        bounds = model.predict_interval(X, kind=kind)
    assert np.isnan(bounds[:20]).all() and np.isfinite(bounds[20:]).all()


@pytest.mark.parametrize("size", [10, 400])
def test_the_mean_of_some_groups_has_students_interval(size):
    groups = np.arange(20).repeat(size)
    y = np.random.default_rng(0).normal(size=len(groups))
    model = pr.OLS().fit((groups < 6)[:, None], y, groups=groups)
    theirs = stats.ttest_1samp(y.reshape(20, -1).mean(1)[:6], 0).confidence_interval()
    same(np.ptp(model.predict_interval([[1]], kind="mean")), np.ptp(theirs), 0.02)


@pytest.mark.parametrize("scale", [1 / 400, 50])
def test_a_new_row_has_the_mean_weight(scale):
    (X, y), (more_X, more_y), weight = series(0, r=0.0), series(1, r=0.0), np.full(200, scale)

    def answers(weight):
        model = pr.OLS().fit(X, y, weight)
        found = [model.predict_interval(X), model.posterior().predict_interval(X)]
        found += [
            model.sample(X, 2, 0).T,
            model.calibrate(more_X, more_y, weight).predict_interval(X),
        ]
        return [*found, model.sample(X, 2, 0).T]

    same(answers(weight), answers(None))
    unweighted = pr.OLS().fit(X, y, weight).calibrate(more_X, more_y)
    same(unweighted.predict_interval(X), answers(None)[3])
    same(pr.OLS().fit(X, y).predict_interval(X, sample_weight=torch.ones(200)), answers(None)[0])


@pytest.mark.parametrize("way", ["fresh", "file", "pickle"])
@pytest.mark.parametrize("fresh", [0, 100])
def test_a_few_training_rows_of_a_wide_table_are_recognized(fresh, way, tmp_path):
    X = np.random.default_rng(0).normal(size=(1100, 201))
    X, y = X[:, 1:], X[:, 0]
    model = pr.OLS(0.1).fit(X[:1000], y[:1000])
    if way == "file":
        model.save(tmp_path / "model")
        model = pr.load(tmp_path / "model")
    model = pickle.loads(pickle.dumps(model)) if way == "pickle" else model
    with pytest.raises(pr.InputError, match=r"20 of these \d+ rows are training rows"):
        model.calibrate(X[980 : 1000 + fresh], y[980 : 1000 + fresh])
    model.calibrate(X[1000:], y[1000:])


def test_training_rows_are_recognized_when_each_has_copies():
    X, y = series(0, r=0.0)
    model = pr.OLS().fit(X.repeat(3, 0), y.repeat(3))
    with pytest.raises(pr.InputError, match="training rows"):
        model.calibrate(X[:40], y[:40])


def test_a_table_too_large_for_leverage_to_matter_has_students_hc3_intervals(tmp_path):
    X, y = series(0, 20_000, 0.0)
    pr.OLS().fit(X, y).save(tmp_path / "model")
    theirs = sm.OLS(y, sm.add_constant(X)).fit("pinv", "HC3", use_t=True)
    model = pr.load(tmp_path / "model")
    same(model.summary().table[BOUNDS], theirs.conf_int())
    same(model.predict_interval([[2]], kind="mean"), theirs.get_prediction([1, 2]).conf_int())


def test_a_design_that_spans_a_constant_has_the_centred_r2():
    x, y = np.arange(1, 7), [101, 99, 102, 98, 101, 100]
    summary = pr.OLS(intercept=False).fit(np.c_[np.ones(6), x], y).summary()
    np.testing.assert_allclose([summary.r2, summary.f_stat], [0.0119, 0.048], atol=1e-4)
    levels = pd.DataFrame({"level": list("aabbcc")})
    for X, design in [(levels, pd.get_dummies(levels, dtype=float)), (x[:, None], x)]:
        ours, theirs = pr.OLS(intercept=False).fit(X, y).summary(), sm.OLS(y, design).fit()
        same(
            [ours.r2, ours.adj_r2, ours.f_stat],
            [theirs.rsquared, theirs.rsquared_adj, theirs.fvalue],
        )


def test_a_table_of_counts_gives_woolfs_error(tmp_path):
    counts = np.array([400, 100, 300, 200])
    model = pr.ERM(loss="logistic").fit(np.c_[[0, 0, 1, 1]], [0, 1, 0, 1], counts)
    assert "weights='counts'" in str(model.summary())
    model.save(tmp_path / "model")
    for own in (model, pr.load(tmp_path / "model")):
        same(own.summary(weights="counts").table.loc["x0", "se"], np.sqrt((1 / counts).sum()))
        same(own.posterior(weights="counts").table().loc["x0", "sd"], np.sqrt((1 / counts).sum()))
    with pytest.raises(pr.InputError, match="whole numbers"):
        model.fit(np.c_[[0, 0, 1, 1]], [0, 1, 0, 1], counts / 7).summary(weights="counts")


@pytest.mark.parametrize(
    ("cov", "ties"),
    [
        (None, ""),
        ("classical", ""),
        ("sandwich", ""),
        ("bootstrap", ""),
        (None, "groups"),
        (None, "time"),
    ],
)
def test_counts_equal_repeated_rows(cov, ties):
    (X, y), counts = lognormal(0), np.random.default_rng(0).integers(1, 5, 200)
    rows, codes = np.arange(200).repeat(counts), np.arange(200) // 2
    counted = pr.OLS().fit(X, y, counts, **({ties: codes} if ties else {}))
    repeated = pr.OLS().fit(X[rows], y[rows], **({ties: codes[rows]} if ties else {}))
    ours, theirs = counted.summary(cov, weights="counts"), repeated.summary(cov)
    if cov == "bootstrap":
        same(ours.table["se"], theirs.table["se"], 0.1)
    else:
        same(ours.table, theirs.table)
    same([ours.loglik, ours.adj_r2, ours.df_resid], [theirs.loglik, theirs.adj_r2, theirs.df_resid])


def test_the_summary_names_the_event_or_the_reference_class():
    X, y = series(0, r=0.0)
    for penalty in (None, {"ridge": 0.1}):
        model = pr.ERM(loss="logistic", penalty=penalty).fit(X, np.where(y > 0, "case", "control"))
        assert model.coef_[0] < 0 and "The event is 'control'" in str(model.summary())
    model = pr.ERM(loss="logistic").fit(X, np.array(list("bac"))[np.digitize(y, [-1, 1])])
    assert "The reference class is 'a'" in str(model.summary())


class Poisson(torch.nn.Module):
    likelihood = True

    def forward(self, score, y):
        return score.exp() - y * score

    def inverse_link(self, score):
        return score.exp()


def test_intervals_and_risks_are_on_the_scale_of_the_target_under_a_link():
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 1))
    y = random.poisson(np.exp(3 + X[:, 0] / 2))
    model = pr.ERM(loss=Poisson()).fit(X[:300], y[:300])
    peer = sm.GLM(y[:300], sm.add_constant(X[:300]), sm.families.Poisson()).fit()
    theirs = peer.get_prediction(sm.add_constant(X))
    same(model.predict_interval(X, kind="mean"), theirs.conf_int(), 1e-5)
    same(model.posterior().credible_interval(X), theirs.conf_int(), 1e-5)
    misses = np.abs(y - theirs.predicted_mean)
    same(model.risk(X, y, "squared"), np.mean(misses**2), 1e-5)
    same(model.risk(X, y, Poisson()), model.risk(X, y))
    bounds, half = model.calibrate(X[300:], y[300:]).predict_interval(X), np.sort(misses[300:])[285]
    np.testing.assert_allclose(bounds, theirs.predicted_mean[:, None] + [-half, half], atol=1e-3)
    with pytest.raises(pr.InputError, match="link"):
        pr.OLS().fit(X, y).risk(X, y, Poisson())


def test_rows_of_a_single_time_are_a_cross_section():
    X, y = np.random.default_rng(0).normal(size=(2, 50, 1))
    timed = pr.OLS().fit(X, y[:, 0], time=np.full(50, 2020)).summary()
    np.testing.assert_allclose(timed.table, pr.OLS().fit(X, y[:, 0]).summary().table)


def test_predictions_with_a_term_for_each_group_are_pointed_to_errors_by_row():
    groups, y = np.arange(100) % 5, np.random.default_rng(0).normal(size=100)
    model = pr.OLS(categorical=[0]).fit(groups[:, None], y, groups=groups)
    with pytest.warns(pr.FitWarning, match="cov='HC3'"):
        model.predict_interval([[0]])
    assert np.isfinite(model.predict_interval([[0]], cov="HC3")).all()
