"""Selection with offsets, class weights and several targets."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import predlearn as pr


def exposures(n=300, seed=0):
    """``proxy`` follows the exposure, so it seems to matter if the offset is ignored."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"years": random.lognormal(size=n), "a": random.normal(size=n)})
    X["proxy"], X["g"] = np.log(X["years"]) + random.normal(size=n), random.choice(list("pq"), n)
    return X, random.poisson(X["years"] * np.exp(1 + X["a"] / 2))


@pytest.mark.parametrize("name", ["lasso", "forward", "stability", "split_inference"])
def test_an_offset_is_no_candidate_and_stays_in_the_model(name):
    X, y = exposures()
    extra = {"stability": {"draws": 4}, "forward": {"criterion": "bic"}}.get(name, {})
    chosen = getattr(pr.selection, name)(X, y, loss="poisson", offset="log(years)", **extra)
    assert chosen.columns == ["a"]
    kept = chosen.transform(X)
    assert_allclose(chosen.model.predict(kept), X["years"] * np.exp(1 + X["a"] / 2), rtol=0.3)
    assert chosen.summary().table.p.notna().all() == (name == "split_inference")


def test_an_offset_may_be_a_position():
    X, y = exposures()
    table = np.c_[X["proxy"], np.log(X["years"]), X["a"]]
    chosen = pr.selection.forward(table, y, loss="poisson", offset=1, size=1)
    assert list(chosen.transform(table)) == ["x2", "x1"]
    assert chosen.model.coef_ == pytest.approx([0.5], abs=0.05)


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_the_steps_of_aic_are_those_of_the_scaled_deviance(loss):
    X, y = exposures()
    X, y = X.drop(columns="g"), y + 1
    found = pr.selection.forward(X, y, loss=loss, offset="log(years)", criterion="aic")
    family = getattr(sm.families, loss.title())(sm.families.links.Log())
    Z = sm.add_constant(X[found.table["column"][1:]].to_numpy())
    fits = [sm.GLM(y, Z[:, :k], family, exposure=X["years"]).fit(tol=1e-12) for k in (1, 2, 3)]
    wanted = [fit.deviance + 2 * (1 + k) * fits[-1].scale for k, fit in enumerate(fits)]
    assert_allclose(found.table["criterion"], wanted, rtol=1e-6)


def test_permutation_importance_keeps_each_rows_offset():
    model = pr.ERM(loss="poisson", offset="log(years)").fit(*exposures())
    X, y = exposures(seed=1)
    found = pr.selection.permutation_importance(model, X, y, repeats=3)
    random = np.random.default_rng(0)
    risks = [model.risk(X.assign(a=X["a"].to_numpy()[random.permutation(300)]), y) for _ in "123"]
    assert "years" not in found.index
    assert found.loc["a", "importance"] == pytest.approx(np.mean(risks) - model.risk(X, y))


def test_bic_of_several_labels_sums_their_likelihoods():
    X, y = exposures()
    labels = pd.DataFrame({"some": y > 0, "many": y > 4})
    found = pr.selection.forward(X[["a", "proxy"]], labels, loss="logistic")
    Z = sm.add_constant(X[["a", "proxy"]])
    total = sum(sm.Logit(labels[name], Z).fit(disp=0).bic for name in labels)
    assert found.table["criterion"].iloc[-1] == pytest.approx(total)
    assert found.model.target_names_ == ["some", "many"]
    assert pr.selection.split_inference(X, labels, loss="logistic").summary().cov == "classical"


def test_class_weights_reach_the_model_and_leave_no_likelihood():
    X, y = exposures()
    options = {"loss": "logistic", "class_weight": "balanced"}
    chosen = pr.selection.forward(X, y > 8, size=1, **options)
    assert_allclose(
        chosen.model.intercept_, pr.ERM(**options).fit(X[chosen.columns], y > 8).intercept_
    )
    with pytest.raises(pr.InputError, match="class_weight"):
        pr.selection.forward(X, y > 8, criterion="bic", **options)
