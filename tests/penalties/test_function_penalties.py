"""Penalties on the function, against closed forms and finite differences."""

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Trainer
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import predlearn as pr
from predlearn.hypotheses.base import seeded

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(50, 2)) * [0.01, 30] + [1, 100]
Z = (X - X.mean(0)) / X.std(0)
Y = 20 * (Z @ [1, -2] + np.sin(2 * Z[:, 0]) + RANDOM.normal(size=50) / 3)
W = RANDOM.uniform(0.5, 2, 50)
TABLE = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "side": np.where(Z[:, 1] > 0.3, "up", "down")})
SMALL = {"mlp": {"width": 8, "recipe": {"members": 2, "bins": 0}}}
with seeded(0):
    LINE = nn.Linear(2, 1).double()


def brief(epochs, **others):
    return {"lightning": {"epochs": epochs, **others}}


class Parity(pr.penalties.FunctionPenalty):
    def measure(self, predictor, batch):
        score, up = predictor(batch.x), batch.column("side") == "up"
        return (score[up].mean() - score[~up].mean()) ** 2


class Jacobian(pr.penalties.FunctionPenalty):
    """The built-in penalty, as a user would write it."""

    def measure(self, predictor, batch):
        x = batch.x.requires_grad_()
        [slope] = torch.autograd.grad(predictor(x).sum(), x, create_graph=True)
        return batch.weight @ (slope * batch.scale).square().sum(1)


def differences(function, x=X):
    """The function's slopes (d, n, ...) in the standardized inputs."""
    steps = 1e-6 * np.diag(X.std(0))
    return np.stack([(function(x + step) - function(x - step)) / 2e-6 for step in steps])


@pytest.mark.parametrize("standardize", [True, False])
def test_for_a_line_the_gradient_is_a_ridge_and_is_solved_exactly(standardize):
    ours, ridge = (
        pr.ERM("linear", "logistic", {name: "cv", "lasso": 1e-3}, standardize=standardize)
        for name in ("gradient", "ridge")
    )
    ours, ridge = (
        model.fit(TABLE, Y + 30 * np.sin(np.arange(50)) > 0, W) for model in (ours, ridge)
    )
    assert (ours.result_.status, ours.objective_) == ("optimal", pytest.approx(ridge.objective_))
    assert ours.strengths_["gradient"] == ridge.strengths_["ridge"]


@pytest.mark.parametrize(
    ("hypothesis", "penalty"),
    [
        (LINE, {"gradient": 0.3, "ridge": 0.2}),
        ({"perceptron": {"activation": "identity"}}, {"gradient": 0.5}),
        ("linear", Jacobian(0.3) + pr.penalties.Ridge(0.2)),
    ],
    ids=["own module", "network", "own penalty"],
)
def test_trained_lines_reach_the_ridge(hypothesis, penalty):
    model = pr.ERM(hypothesis, penalty=penalty, solver=brief(200)).fit(X, Y, W)
    assert model.objective_ == pytest.approx(pr.OLS(0.5).fit(X, Y, W).objective_, rel=1e-4)


@pytest.mark.parametrize("hypothesis", [{"spline": {"knots": 6}}, "kernel", "polynomial"], ids=str)
def test_smoothers_reach_the_closed_form(hypothesis):
    model = pr.ERM(hypothesis, penalty={"gradient": 0.1, "ridge": 1e-3}, solver=brief(300))
    module = model.fit(X, Y).module_

    def design(x):
        return module.scores_at(torch.eye(len(module.theta)).double(), torch.tensor(x)).numpy()

    slopes, rows = np.concatenate(differences(design)), design(X)
    matrix = (rows.T @ rows + 0.1 * slopes.T @ slopes) / 50 + 1e-3 * np.diag([0, *module.unit]) ** 2
    moments = rows.T @ Y / 50
    best = Y @ Y / 50 - moments @ np.linalg.solve(matrix, moments)
    assert model.objective_ == pytest.approx(best, rel=1e-5)


def test_each_member_is_penalized_for_each_output():
    y = np.c_[Y, Y[::-1]]
    model = pr.ERM(SMALL, penalty={"gradient": 3.0}, solver=brief(30)).fit(X, y)
    slopes = differences(lambda x: model.module_.member_scores(torch.tensor(x)).detach().numpy())
    each = (slopes**2).sum((0, 3)).mean(1)
    assert model.objective_ == pytest.approx(model.risk(X, y) + 3 * each.mean(), rel=1e-6)
    # A line would have slopes of a seventh of the free ones, 20 and -40.
    assert each.max() < 2 * 2000 / 49


def test_an_ensemble_in_one_call_equals_its_members_one_by_one():
    solver = brief(3, batch_size=16, lr=0.01, trainer={"precision": "64-true"})
    ours, own = (
        pr.ERM(SMALL, penalty=penalty, solver=solver).fit(X, Y).predict(X)
        for penalty in ({"gradient": 0.5}, Jacobian(0.5))
    )
    np.testing.assert_allclose(ours, own, atol=1e-9)


@pytest.mark.parametrize("strength", [0.1, 1e4])
def test_a_gap_between_groups_reaches_the_closed_form(strength):
    up = (TABLE["side"] == "up").to_numpy()
    rows, contrast = np.c_[np.ones(50), Z, up], up / up.sum() - ~up / (~up).sum()
    gap = contrast @ rows
    best = np.linalg.solve(rows.T @ rows / 50 + strength * np.outer(gap, gap), rows.T @ Y / 50)
    model = pr.ERM(penalty=Parity(strength), solver=brief(300)).fit(TABLE, Y)
    np.testing.assert_allclose(model.predict(TABLE), rows @ best, atol=1e-3)
    assert len(model.summary().table) == 5


@pytest.mark.parametrize(
    "hypothesis", ["linear", SMALL, nn.LazyLinear(1)], ids=["linear", "mlp", "own"]
)
@pytest.mark.parametrize("loss", ["squared", "gamma"])
def test_a_batch_holds_the_rows_as_the_user_gave_them(hypothesis, loss):
    y, seen = Y + 500, []

    class Spy(pr.penalties.FunctionPenalty):
        def measure(self, predictor, batch):
            rows = [int(np.argmax(y == float(target))) for target in batch.y]
            np.testing.assert_array_equal(batch.column("a"), TABLE["a"][rows])
            np.testing.assert_array_equal(batch.column("side") != "up", TABLE["side"][rows] != "up")
            np.testing.assert_allclose(batch.weight, W[rows] / W[rows].sum())
            seen.append(len(rows))
            return predictor(batch.x).var()

    model = pr.ERM(hypothesis, loss, Spy(0.1), offset="a", solver=brief(1, batch_size=20))
    model.fit(TABLE, y, W)
    assert {20, 50} == set(seen)


def test_images_keep_their_batch_statistics_out_of_the_gradient():
    images = RANDOM.integers(0, 255, (12, 1, 4, 4), dtype=np.uint8)
    network = {"conv_resnet": {"width": 2, "flip": False, "shift": 0}}
    model = pr.ERM(network, penalty={"gradient": 2.0}, solver=brief(2)).fit(images, Y[:12])
    rows = torch.tensor(images).double().split(1)
    slopes = torch.cat([torch.autograd.functional.jacobian(model.module_, x)[0] for x in rows])
    size = (slopes.numpy() * images.std(0)) ** 2
    assert model.objective_ - model.risk(images, Y[:12]) == pytest.approx(2 * size.sum() / 12, 1e-3)


def test_cv_does_not_depend_on_the_targets_units_and_serves_a_study():
    model = pr.ERM("polynomial", penalty=pr.penalties.Gradient("cv", folds=2), solver=brief(40))
    chosen = [model.fit(X, y).strengths_["gradient"] for y in (Y, 1e4 * Y, np.sin(np.arange(50)))]
    assert chosen[0] == pytest.approx(chosen[1]) and chosen[0] < 0.2 < chosen[2]
    fair = pr.ERM(penalty=Parity("cv", grid=[100, 1e-3], folds=2), solver=brief(30))
    models = {"tuned": fair, "fair": pr.ERM(penalty=Parity(100), solver=brief(30))}
    assert pr.compare(models, TABLE, Y, folds=2).table.index[0] == "tuned"


def test_saved_models_check_the_penalty_that_they_are_given(tmp_path):
    class Other(pr.penalties.FunctionPenalty):
        def measure(self, predictor, batch):
            return Parity().measure(predictor, batch).sqrt()

    path, ridge = tmp_path / "model.safetensors", pr.penalties.Ridge(0.1)
    built_in = pr.ERM(SMALL, penalty={"gradient": 0.1}, solver=brief(1)).fit(TABLE, Y)
    built_in.save(path)
    np.testing.assert_array_equal(pr.load(path).predict(TABLE), built_in.predict(TABLE))
    own = pr.ERM("linear", "logistic", Parity(2.0) + ridge, solver=brief(2)).fit(TABLE, Y > 0)
    own.save(path)
    pr.load(path, penalty=Parity(2.0) + ridge).save(path)
    np.testing.assert_array_equal(pr.load(path, penalty=Parity(2.0) + ridge).coef_, own.coef_)
    for wrong in (None, Other(2.0) + ridge, Parity(3.0) + ridge, ridge):
        with pytest.raises(pr.InputError, match="penalty"):
            pr.load(path, penalty=wrong)


@pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")
@pytest.mark.filterwarnings("ignore:.*(LeafSpec|barebones)")
@pytest.mark.parametrize(
    ("hypothesis", "penalty"),
    [("linear", Jacobian(0.5)), ("linear", {"gradient": 0.5}), (LINE, {"gradient": 0.5})],
    ids=["own penalty", "exact", "own module"],
)
def test_in_the_users_trainer_it_reaches_the_ridge(hypothesis, penalty):
    module, rows = pr.ERMModule(hypothesis, penalty=penalty), list(map(torch.tensor, (X, Y, W)))
    trainer = Trainer(max_epochs=130, accelerator="cpu", barebones=True)
    trainer.fit(module, DataLoader(TensorDataset(*rows), batch_size=50))
    exact = pr.OLS(0.5).fit(X, Y, W).predict(X)
    np.testing.assert_allclose(module(rows[0]).detach(), exact, atol=0.5)


@pytest.mark.cuda
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("hypothesis", ["polynomial", SMALL], ids=["polynomial", "mlp"])
def test_cuda_matches_the_cpu(hypothesis, stream):
    penalty = Parity(1.0) + pr.penalties.Gradient(0.1)
    solver = brief(2, stream=stream, trainer={"precision": "64-true"})
    on_gpu, on_cpu = (
        pr.ERM(hypothesis, penalty=penalty, solver=solver, device=device).fit(TABLE, Y).objective_
        for device in ("cuda", "cpu")
    )
    assert on_gpu == pytest.approx(on_cpu, rel=1e-6)


def test_mistakes_are_named():
    class Rows(pr.penalties.FunctionPenalty):
        def measure(self, predictor, batch):
            return predictor(batch.x)

    with pytest.raises(pr.InputError, match="one number"):
        pr.ERM(penalty=Rows()).fit(X, Y)
    with pytest.raises(pr.InputError, match="Unknown column 'side'"):
        pr.ERM(penalty=Parity()).fit(X, Y)
    with pytest.raises(pr.InputError, match="Unknown level 'up'"):
        pr.ERM(penalty=Parity()).fit(TABLE.replace("up", "top"), Y)
    with pytest.raises(pr.InputError, match="solver='lightning'"):
        pr.ERM("spline", penalty={"gradient": 1}, solver="newton").fit(X, Y)


@pytest.mark.parametrize("hypothesis", ["linear", SMALL])
def test_a_penalty_that_is_cut_off_from_the_weights_is_refused(hypothesis):
    class Forgetful(pr.penalties.FunctionPenalty):
        def measure(self, predictor, batch):
            x = batch.x.requires_grad_()
            [slope] = torch.autograd.grad(predictor(x).sum(), x, retain_graph=True)
            return slope.square().mean()

    with pytest.raises(pr.InputError, match=r"Forgetful.*create_graph=True"):
        pr.ERM(hypothesis, penalty=Forgetful(1), solver=brief(5)).fit(X, Y)


def test_a_strong_gradient_penalty_flattens_the_default_network():
    solver = {"lightning": {"validation": 0}}
    assert pr.ERM("resnet", penalty={"gradient": 100}, solver=solver).fit(X, Y).objective_ < Y.var()
