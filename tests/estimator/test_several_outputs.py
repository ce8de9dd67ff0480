"""Several targets, labels, quantiles and scores of a user's loss; and class weights."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

import predlearn as pr
from predlearn.linalg.factors import Cholesky

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(200, 4))
Y = (X @ RANDOM.normal(size=(4, 3)) + RANDOM.normal(size=(200, 3))) * [1, 1e4, 1e-4] + [0, 5e4, 1]
WEIGHT = RANDOM.uniform(0.5, 2, 200)
LABELS = np.median(Y, 0) < Y


@pytest.mark.parametrize("penalty", [None, "ridge", "lasso", "group_lasso"])
@pytest.mark.parametrize(
    ("loss", "y"),
    [("squared", Y), ("huber", Y), ("absolute", Y), ("poisson", abs(Y)), ("logistic", LABELS),
     ("hinge", LABELS), ("squared_margin", LABELS)],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_several_targets_are_their_own_fits_under_the_mean_loss(loss, y, penalty, tmp_path):
    if penalty == "group_lasso" and loss in ("absolute", "hinge"):
        penalty = "ridge"
    together = pr.ERM("linear", loss, penalty and {penalty: 0.01}).fit(X, y, WEIGHT)
    alone = [pr.ERM("linear", loss, penalty and {penalty: 0.03}).fit(X, own, WEIGHT) for own in y.T]
    assert together.result_.status == "optimal"
    assert together.objective_ == pytest.approx(np.mean([model.objective_ for model in alone]))
    for own, model in zip(together.coef_, alone, strict=True):
        np.testing.assert_allclose(own, model.coef_, atol=1e-4 * abs(model.coef_).max())
    together.save(tmp_path / "model")
    loaded = pr.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(X), together.predict(X))
    each = [(m.risk(X, own), m.score(X, own)) for m, own in zip(alone, y.T, strict=True)]
    assert (loaded.risk(X, y), loaded.score(X, y)) == pytest.approx(np.mean(each, 0), rel=1e-5)


def test_least_squares_factorizes_as_often_for_many_targets_as_for_one(monkeypatch):
    calls, attempt = [], Cholesky.attempt
    monkeypatch.setattr(Cholesky, "attempt", lambda *a: calls.append(1) or attempt(*a))
    pr.OLS().fit(X, Y[:, 0])
    once = len(calls)
    pr.OLS().fit(X, np.tile(Y, 7))
    assert len(calls) == 2 * once > 0


def test_every_target_keeps_its_digits_on_an_ill_conditioned_design():
    x = np.vander(np.linspace(1, 2, 200), 9)[:, :-1]
    together = pr.OLS().fit(x, Y).coef_
    np.testing.assert_allclose(together, [pr.OLS().fit(x, y).coef_ for y in Y.T], rtol=1e-12)


@pytest.mark.parametrize("loss", ["squared", "absolute", "logistic"])
@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_tuning_two_copies_of_a_target_equals_tuning_one(loss, penalty):
    y = LABELS[:, 0] if loss == "logistic" else Y[:, 0]
    one, two = (
        pr.ERM("linear", loss, {penalty: {"grid": np.geomspace(1, 1e-3, 14) / count}})
        .fit(X, np.tile(y[:, None], count), groups=np.arange(200))
        for count in (1, 2)
    )  # fmt: skip
    if loss != "logistic":  # One label's folds are stratified.
        np.testing.assert_allclose(two.path_.validation, one.path_.validation, rtol=1e-3)
        np.testing.assert_allclose(two.coef_[1], one.coef_, atol=1e-5)
    assert two.path_.coef.shape[1:] == (2, 4)


def test_named_targets_are_matched_by_name_and_one_column_is_one_target():
    y = pd.DataFrame(Y, columns=["a", "b", "c"])
    model = pr.OLS().fit(X, y)
    assert model.target_names_ == ["a", "b", "c"]
    assert model.risk(X, y[["c", "a", "b"]]) == model.risk(X, Y)
    with pytest.raises(pr.InputError, match="has 3 target"):
        model.risk(X, Y[:, :2])
    assert pr.OLS().fit(X, y[["a"]]).predict(X).shape == (200,)


def test_labels_keep_their_own_words(tmp_path):
    y = pd.DataFrame({"ill": np.where(LABELS[:, 0], "yes", "no"), "left": LABELS[:, 1]})
    y["rare"] = "no"
    pr.ERM("linear", "logistic", {"ridge": 0.01}).fit(X, y).save(tmp_path / "model")
    model = pr.load(tmp_path / "model")
    assert model.classes_.tolist() == [["no", "yes"], [False, True], ["no", "yes"]]
    assert (model.predict(X) == y).to_numpy().mean() == model.score(X, y) > 0.8
    assert ((model.predict_proba(X) > 0.5) == (model.predict(X) == model.classes_[:, 1])).all()
    with pytest.raises(pr.InputError, match="column 1 has 3 values"):
        pr.ERM(loss="logistic").fit(X, np.c_[LABELS[:, 0], np.arange(200) % 3])


def test_quantiles_are_their_own_fits_and_never_cross(tmp_path):
    taus, y = [0.9, 0.1, 0.5], X[:, 0] + np.exp(X[:, 1]) * RANDOM.normal(size=200)
    model = pr.ERM(loss={"quantile": {"tau": taus}}).fit(X, y)
    alone = [pr.ERM(loss=pr.losses.Quantile(tau)).fit(X, y).objective_ for tau in taus]
    assert (model.result_.status, model.objective_) == ("optimal", pytest.approx(np.mean(alone)))
    model.save(tmp_path / "model")
    high, low, middle = pr.load(tmp_path / "model").predict(100 * X).T
    assert (np.diff(model.decision_function(100 * X)[:, [1, 2, 0]]) < 0).any()
    assert ((low <= middle) & (middle <= high)).all()
    with pytest.raises(pr.InputError, match="Fit a model to each"):
        model.fit(X, Y)


class MeanAndLogVariance(nn.Module):
    outputs = 2

    def forward(self, score, y):
        return (score[:, 1] + (y - score[:, 0]) ** 2 / score[:, 1].exp() + np.log(2 * np.pi)) / 2


class Distance(pr.losses.Loss):
    outputs, convex, smooth = 3, True, True

    def forward(self, score, y):
        return (1 + (score - y).square().sum(1)).sqrt()


@pytest.mark.parametrize("penalty", [None, {"lasso": 1e-9}])
def test_a_users_loss_with_two_scores_is_solved_like_the_built_in_one(penalty, tmp_path):
    own = pr.ERM(loss=MeanAndLogVariance(), penalty=penalty).fit(X, Y[:, 0])
    assert own.result_.status == "stationary"
    assert own.objective_ == pytest.approx(pr.ERM(loss="gaussian").fit(X, Y[:, 0]).objective_)
    own.save(tmp_path / "model")
    assert pr.load(tmp_path / "model", loss=MeanAndLogVariance()).predict(X).shape == (200, 2)


def test_a_users_loss_may_join_several_targets():
    y = Y / Y.std(0)
    model = pr.ERM(loss=Distance(), penalty="ridge").fit(X, y)
    score = torch.tensor(pr.ERM(loss=Distance()).fit(X, y).predict(X), requires_grad=True)
    Distance()(score, torch.tensor(y)).mean().backward()
    assert model.result_.status == "optimal"
    assert abs(np.c_[X, np.ones(200)].T @ score.grad.numpy()).max() < 1e-7
    with pytest.raises(pr.InputError, match=r"targets of shape \(200,\)"):
        pr.ERM(loss=Distance()).fit(X, y[:, 0])


@pytest.mark.parametrize("loss", ["gaussian", MeanAndLogVariance()], ids=["built in", "own"])
def test_a_network_learns_the_spread_in_any_units(loss):
    x = np.random.default_rng(1).uniform(-1, 1, (1500, 2))
    sd = 1e3 * 10 ** (x[:, 1] / 2)
    y = 1e5 + 3e3 * np.sin(3 * x[:, 0]) + sd * np.random.default_rng(2).normal(size=1500)
    log_sd = pr.ERM("mlp", loss).fit(x, y).decision_function(x)[:, 1] / (1 + (loss != "gaussian"))
    assert abs(log_sd - np.log(sd)).mean() < 0.15


@pytest.mark.parametrize("setting", ["balanced", {0: 3.0, 2: 0.5}], ids=str)
def test_class_weights_are_scikit_learns(setting, tmp_path):
    y = np.digitize(Y[:, 0], [-2, 0])
    peer = LogisticRegression(alpha=0, class_weight=setting, solver="newton-cg", tol=1e-12)
    pr.ERM(loss="logistic", class_weight=setting).fit(X, y, WEIGHT).save(tmp_path / "model")
    model = pr.load(tmp_path / "model")
    expected = peer.fit(X, y, WEIGHT).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(X), expected, 1e-5)
    assert model.score(X, y) == pytest.approx(peer.score(X, y))
    np.testing.assert_allclose(model.fit(X, y, WEIGHT).predict_proba(X), expected, 1e-5)


@pytest.mark.parametrize(
    ("loss", "setting", "y", "message"),
    [("squared", "balanced", Y[:, 0], "needs a classification loss"),
     ("logistic", "balanced", LABELS, "several labels"),
     ("logistic", {"ture": 2}, LABELS[:, 0], "names 'ture'"),
     ("logistic", {True: 0}, LABELS[:, 0], "above 0")],
)  # fmt: skip
def test_a_class_weight_that_cannot_apply_is_refused(loss, setting, y, message):
    with pytest.raises(pr.InputError, match=message):
        pr.ERM(loss=loss, class_weight=setting).fit(X, y)


def test_a_label_that_never_occurs_has_no_posterior():
    labels = np.column_stack([LABELS[:, 0], np.zeros(200, dtype=bool)])
    model = pr.ERM(loss="logistic", penalty={"ridge": 0.1}).fit(X, labels)
    with pytest.raises(pr.InputError, match="never varies"):
        model.posterior()


def test_several_labels_refuse_an_order_that_they_would_not_follow():
    def labels(order):
        level = pd.Categorical(np.where(LABELS[:, 0], "on", "off"), order, ordered=True)
        return pd.DataFrame({"level": level, "other": LABELS[:, 1]})

    model = pr.ERM(loss="logistic")
    assert model.fit(X, labels(["off", "on"])).classes_[0].tolist() == ["off", "on"]
    with pytest.raises(pr.InputError, match="y\\['level'\\] == 'off'"):
        model.fit(X, labels(["on", "off"]))


def test_a_gaussian_lasso_reaches_the_mean_of_a_target_in_large_units():
    y = Y[:, 0] * 1e6
    model = pr.ERM(loss="gaussian", penalty="lasso").fit(X, y)
    assert model.score(X, y) > pr.OLS().fit(X, y).score(X, y) - 0.03


def test_a_subclass_with_its_own_formula_does_not_inherit_the_fisher_information():
    class Geometric(pr.losses.Poisson):
        convex = smooth = likelihood = True

        def forward(self, score, y):
            return (1 + y) * nn.functional.softplus(score) - y * score

    counts = np.random.default_rng(0).geometric(1 / (1 + np.exp(2 + X[:, 0] / 2))) - 1
    model = pr.ERM(loss=Geometric()).fit(X, counts)
    with pytest.raises(pr.InputError, match="Fisher information"):
        model.summary("expected")
