"""What simulators claim to know is what their samples show."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import LinearRegression

import predlearn as pr
from predlearn import simulators
from predlearn.simulators import Circle, Friedman, HalfSpace, Linear, Sine, Sparse

REGRESSIONS = [
    Linear(3, correlation=0.5, scale=2.0),
    Sparse(8, active=2, noise="student", df=6),
    Sine(noise="exponential"),
    Friedman(noise="laplace"),
]
CLASSIFICATIONS = [HalfSpace(3), HalfSpace(link="probit"), Circle(), Circle(5, 1.0, "probit")]
LOSSES = ["squared", "absolute", {"quantile": {"tau": 0.8}}]
ROWS = 100_000


def assert_mean(values, expected):
    assert abs(np.mean(values) - expected) < 4 * stats.sem(values)


@pytest.mark.parametrize("world", REGRESSIONS, ids=repr)
@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_regression_risks_are_those_of_a_large_sample(world, loss):
    X, y = world.sample(ROWS)

    def losses(prediction):
        return pr.losses.resolve(loss)(torch.tensor(prediction), torch.tensor(y.to_numpy())).numpy()

    best = world.bayes_rule(X, loss)
    other = best + 2 * world.scale * X["x0"].to_numpy()
    assert_mean(losses(best), world.bayes_risk(loss))
    excess = world.excess(world.regression_function(X), other, loss)
    assert_mean(losses(other) - losses(best) - excess, 0)


@given(st.sampled_from(REGRESSIONS), st.floats(0.02, 0.98), st.floats(0.05, 3), st.booleans())
def test_nothing_is_as_good_as_the_bayes_rule(world, tau, distance, above):
    X, loss = world.sample(3)[0], {"quantile": {"tau": tau}}
    mean, best = world.regression_function(X), world.bayes_rule(X, loss)
    assert world.excess(mean, best, loss).max() < 1e-12
    assert world.excess(mean, best + (distance if above else -distance), loss).min() > 1e-6


@pytest.mark.parametrize("world", CLASSIFICATIONS, ids=repr)
def test_classification_risks_are_those_of_a_large_sample(world):
    X, y = world.sample(ROWS)
    p, guess = world.regression_function(X), np.where(X["x0"] > 0.3, 1, -1)
    assert_mean(y == 1, p.mean())
    assert_mean(y != world.bayes_rule(X), world.bayes_risk())
    assert_mean((y != guess) - world.excess(p, guess), world.bayes_risk())
    for claimed in (world.bayes_rule(X, "logistic"), np.c_[0.8 - 0.5 * p, 0.2 + 0.5 * p]):
        log_loss = -np.log(claimed[np.arange(ROWS), (y + 1) // 2])
        assert_mean(log_loss - world.excess(p, claimed, "logistic"), world.bayes_risk("logistic"))


@pytest.mark.parametrize("sharpness", [1e-3, 1.0, 30.0, 1e4])
def test_the_probit_bayes_error_is_an_angle(sharpness):
    expected = np.arctan(1 / sharpness) / np.pi
    assert HalfSpace(4, sharpness, "probit").bayes_risk() == pytest.approx(expected, rel=1e-6)


def test_closed_forms():
    assert Linear(scale=3).bayes_risk("l1") == pytest.approx(3 * np.sqrt(2 / np.pi))
    assert Linear(noise="exponential").bayes_risk("l1") == pytest.approx(np.log(2))
    assert Linear(noise="student", df=2).bayes_risk() == np.inf
    assert Circle().radius == pytest.approx(np.sqrt(2 * np.log(2)))
    assert HalfSpace().bayes_rule([[1, -1], [1, 0]]).tolist() == [-1, 1]
    assert Sparse(4, active=3).coef.tolist() == [1, -1, 1, 0]


@pytest.mark.parametrize("model", [pr.OLS(), LinearRegression()], ids=repr)
def test_the_excess_risk_of_a_line_is_its_distance_from_the_truth(model):
    world = Linear(4, correlation=0.6)
    model.fit(*world.sample(30))
    error, covariance = model.coef_ - world.coef, 0.6 ** abs(np.subtract.outer(*[range(4)] * 2))
    expected = error @ covariance @ error + model.intercept_**2
    assert world.excess_risk(model, rows=ROWS) == pytest.approx(expected, rel=0.02)


def test_excess_risk_is_not_taken_on_the_training_rows():
    world = Linear(19, scale=1e-3)
    X, y = world.sample(20)
    model = pr.OLS().fit(X, y)
    seen = np.mean((model.predict(X) - world.regression_function(X)) ** 2)
    assert world.excess_risk(model, rows=20) > 2 * seen


@pytest.mark.parametrize("name", simulators.FAMILY.members)
def test_a_seed_fixes_the_sample_and_a_description_the_simulator(name):
    world = simulators.resolve(name)
    again = simulators.resolve(simulators.FAMILY.describe(world))
    (X, y), (same, labels) = world.sample(50, seed=3), again.sample(50, seed=3)
    assert X.equals(same) and y.equals(labels) and not X.equals(world.sample(50, seed=4)[0])
    assert np.array_equal(world.regression_function(X.iloc[:, ::-1]), world.regression_function(X))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Linear(noise="cauchy"), "Unknown noise"),
        (lambda: Linear(df=1), "no mean"),
        (lambda: Linear(correlation=1), "correlation"),
        (lambda: Sparse(3, active=4), "only 3 features"),
        (lambda: Friedman(4), "at least 5"),
        (lambda: Linear().sample(0), "rows"),
        (lambda: Linear().sample(10**10), "limit"),
        (lambda: Linear().bayes_risk("hinge"), "knows the risk"),
        (lambda: Circle().bayes_risk("hinge"), "knows the risk"),
        (lambda: Linear().regression_function(np.ones((2, 3))), "its 5 numeric"),
        (lambda: Linear().excess(np.ones(3), np.ones((3, 1))), "shape"),
        (lambda: Circle().excess_risk(pr.OLS().fit(*Circle().sample(9))), "fitted classifier"),
        (
            lambda: Circle().excess_risk(
                pr.ERM(loss="hinge").fit(*Circle().sample(30)), "logistic"
            ),
            "needs probabilities",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(pr.InputError, match=message):
        call()
