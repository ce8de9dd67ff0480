"""Derivatives of fits with offsets, class weights and several outputs, against refits."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

import predlearn as pr


def rows(n=120, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(n, 3)), columns=["a", "b", "shift"])
    score = (X["a"] / 2 + X["shift"] / 2).to_numpy()
    numbers = score[:, None] + random.normal(size=(n, 2))
    return X, {
        "poisson": random.poisson(np.exp(score)),
        "gamma": random.gamma(4, np.exp(score)),
        "gaussian": numbers[:, 0],
        "squared": numbers,
        "logistic": numbers > 0,
    }


@pytest.mark.parametrize("loss", ["poisson", "gamma", "gaussian", "squared", "logistic"])
def test_one_newton_step_is_near_a_refit_with_the_offset(loss):
    (X, y), (held, target) = rows(), rows(seed=1)
    y, test = y[loss], (held, target[loss])
    model = pr.ERM(loss=loss, offset="shift").fit(X, y)
    left_out = pr.differentiable.leave_one_out(model, X, y)
    effect = pr.differentiable.influence(model, X, y, test=test)
    for row in (0, 1):
        rest = pr.ERM(loss=loss, offset="shift").fit(X, y, np.arange(120) != row)
        prediction = left_out.table.filter(like="prediction").iloc[row].to_numpy(float)
        assert_allclose(prediction, np.ravel(rest.predict(X)[row]), atol=3e-3, rtol=3e-3)
        assert left_out.table["loss"][row] == pytest.approx(
            rest.risk(X[row:][:1], y[row:][:1]), 0.01
        )
        change = model.summary().table.coef - rest.summary().table.coef
        assert_allclose(effect.coef.loc[row], change, atol=0.05 * change.abs().max())
        assert effect.coef.columns.equals(change.index)
        harm = model.risk(*test) - rest.risk(*test)
        assert effect.table["test_risk"][row] == pytest.approx(harm, abs=change.abs().max() / 20)


def test_many_targets_of_high_leverage_are_not_taken_for_interpolation():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(12, 8)), random.normal(size=(12, 30))
    joint = pr.differentiable.leave_one_out(pr.OLS(), X, y)
    assert_allclose(
        joint.scores[:, 7], pr.differentiable.leave_one_out(pr.OLS(), X, y[:, 7]).scores
    )


def test_class_weights_shape_the_fit_but_not_the_risk():
    X, y = rows()
    y = y["poisson"] > 1
    ours = pr.differentiable.leave_one_out(pr.ERM(loss="logistic", class_weight={True: 3}), X, y)
    by_weights = pr.differentiable.leave_one_out(pr.ERM(loss="logistic"), X, y, 1 + 2 * y)
    assert_allclose(ours.scores, by_weights.scores)
    assert ours.risk == pytest.approx(by_weights.table["loss"].mean())


def test_ridge_tuning_judges_with_the_offset():
    X, y = rows()
    model = pr.ERM(loss="poisson", penalty={"ridge": "cv"}, offset="shift")
    tuned = pr.differentiable.tune_ridge(model, X, y["poisson"], steps=1)
    path = model.fit(X, y["poisson"]).path_
    assert tuned.validation[0] == pytest.approx(path.validation[path.best], rel=1e-3)


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_the_gradient_in_a_target_of_zero_is_the_one_sided_slope(loss):
    X, y = rows()
    X, y = torch.tensor(X.to_numpy()), torch.tensor(y["poisson"], dtype=torch.float64)
    direction = torch.linspace(0, 1, 120).double() * (y == 0)
    slope = pr.differentiable.fit(X, y.requires_grad_(), loss).coef[0]
    moved = pr.differentiable.fit(X, y.detach() + 1e-6 * direction, loss).coef[0]
    found = torch.autograd.grad(slope, y)[0] @ direction
    assert float(found) == pytest.approx((moved - slope).item() / 1e-6, rel=1e-4)
    with pytest.raises(pr.InputError, match="non-negative"):
        pr.differentiable.fit(X, y.detach() - 1, loss)
