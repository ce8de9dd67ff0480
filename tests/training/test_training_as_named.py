"""What the user names runs as named: each fit is held against a loop written in plain torch."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback, Trainer
from torch import nn
from torch.nn import functional as F
from torch.optim import SGD, Adam, AdamW, lr_scheduler
from torch.utils.data import DataLoader, TensorDataset

import predlearn as pr
from predlearn.estimator import Fit, fit_together
from predlearn.hypotheses.base import seeded

pytestmark = pytest.mark.filterwarnings(
    "ignore::lightning.fabric.utilities.warnings.PossibleUserWarning",
    "ignore:.*(LeafSpec|barebones)",
)

STEPS, RATE, RIDGE = 50, 0.02, 0.1
with seeded(0):
    X = torch.randn(60, 3, dtype=torch.float64) * torch.tensor([0.5, 1, 2]) + 1
    Y = 4 * X[:, 0] - X[:, 1] + 7 + torch.randn(60)
    DEEP = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)).double()
LOSSES = {"squared": lambda s, y: (s - y) ** 2, "logistic": lambda s, y: F.softplus(-s * y)}


def halving(optimizer):
    return lr_scheduler.StepLR(optimizer, 10, 0.5)


def cosine(optimizer):
    return lr_scheduler.CosineAnnealingLR(optimizer, STEPS)


def targets(loss):
    return Y if loss == "squared" else torch.where(Y.median() < Y, 1.0, -1.0).double()


def by_hand(hypothesis, make, schedule=None, loss="squared", standardize=True, bias=True):
    z = (X - X.mean(0)) / X.std(0, correction=0) if standardize else X
    if isinstance(hypothesis, nn.Module):
        module = copy.deepcopy(hypothesis)
    else:
        module = nn.Linear(3, 1, bias).double()
        for parameter in module.parameters():
            nn.init.zeros_(parameter)
    optimizer = make(module.parameters(), lr=RATE)
    scheduler = schedule and schedule(optimizer)
    for _ in range(STEPS):
        optimizer.zero_grad()
        penalty = sum(p.square().sum() for p in module.parameters() if p.ndim > 1)
        (LOSSES[loss](module(z)[:, 0], targets(loss)).mean() + RIDGE * penalty).backward()
        optimizer.step()
        if scheduler:
            scheduler.step()
    return module(z)[:, 0].detach()


def by_erm(hypothesis, optimizer, schedule=None, loss="squared", standardize=True, device="cpu"):
    solver = pr.solvers.Lightning(epochs=STEPS, lr=RATE, optimizer=optimizer, schedule=schedule)
    model = pr.ERM(hypothesis, loss, {"ridge": RIDGE}, solver=solver, standardize=standardize)
    return model.set_params(device=device).fit(X, targets(loss)).module_.scores(X)


def trained(module, y=Y):
    trainer = Trainer(max_epochs=STEPS, accelerator="cpu", barebones=True)
    trainer.fit(module, DataLoader(TensorDataset(X, y), batch_size=len(X)))
    return module(X).detach()


def by_module(hypothesis, optimizer, schedule=None, loss="squared", standardize=True):
    options = {"optimizer": optimizer, "schedule": schedule, "standardize": standardize}
    module = pr.ERMModule(hypothesis, loss, {"ridge": RIDGE}, lr=RATE, **options)
    return trained(module, targets(loss))


def assert_equal(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-10)


both = pytest.mark.parametrize("fit", [by_erm, by_module])
each_hypothesis = pytest.mark.parametrize("hypothesis", ["linear", DEEP], ids=["linear", "own"])


@both
@each_hypothesis
@pytest.mark.parametrize(
    ("name", "make", "schedule"), [("sgd", SGD, None), ("adam", Adam, None), ("sgd", SGD, halving)]
)
def test_fifty_steps_equal_a_hand_written_loop(fit, hypothesis, name, make, schedule):
    assert_equal(fit(hypothesis, name, schedule), by_hand(hypothesis, make, schedule))


@both
def test_arguments_schedules_and_raw_coordinates_are_as_named(fit):
    heavy = by_hand("linear", lambda p, lr: SGD(p, lr, 0.9), cosine, "logistic", False)
    assert_equal(fit("linear", {"sgd": {"momentum": 0.9}}, "cosine", "logistic", False), heavy)
    decayed = by_hand(DEEP, lambda p, lr: AdamW(p, lr, weight_decay=0.2, amsgrad=True))
    assert_equal(fit(DEEP, {"adamw": {"weight_decay": 0.2, "amsgrad": True}}), decayed)
    through_origin = by_hand("linear", SGD, standardize=False, bias=False)
    assert_equal(fit({"linear": {"intercept": False}}, "sgd", standardize=False), through_origin)


@pytest.mark.cuda
def test_replayed_steps_are_as_named():
    on_gpu = by_erm("linear", "adam", "cosine", device="cuda")
    # A replay reads its rate in float32.
    torch.testing.assert_close(on_gpu, by_hand("linear", Adam, cosine), rtol=0, atol=1e-5)


@each_hypothesis
def test_a_scheduler_from_configure_optimizers_is_kept(hypothesis):
    class Own(pr.ERMModule):
        def configure_optimizers(self):
            optimizer = SGD(self.parameters(), lr=RATE)
            return [optimizer], [halving(optimizer)]

    ours = trained(Own(hypothesis, penalty={"ridge": RIDGE}))
    assert_equal(ours, by_hand(hypothesis, SGD, halving))


def test_a_scheduler_may_be_added_to_the_default_optimizer():
    class Added(pr.ERMModule):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            return [optimizer], [halving(optimizer)]

    module = Added()
    assert (trained(module, Y + 1e6) - Y - 1e6).std() < 1.2
    [group] = module.trainer.optimizers[0].param_groups
    assert group["lr"] == pytest.approx(group["initial_lr"] / 32)


def test_descent_from_zero_finds_the_least_norm_among_dependent_columns():
    x = torch.cat([X, 2 * X[:, :1]], dim=1).numpy() - 1
    solver = {"lightning": {"optimizer": "sgd", "lr": 0.1, "epochs": 300}}
    model = pr.ERM({"linear": {"intercept": False}}, solver=solver, standardize=False)
    x[:, 3] = 2 * x[:, 0]
    np.testing.assert_allclose(model.fit(x, Y).coef_, np.linalg.pinv(x) @ Y.numpy(), atol=1e-8)


def test_a_built_in_network_loses_all_of_its_recipe_that_changes_the_steps():
    solver = {"optimizer": "sgd", "lr": RATE, "batch_size": 60, "trainer": {"precision": "64-true"}}
    one, two = (
        pr.ERM({"mlp": {"width": 4}}, solver={"lightning": {"epochs": n, **solver}}).fit(X, Y)
        for n in (1, 2)
    )
    network = one.module_
    assert network.layers.scale.unique() == 1
    (network.member_scores(X) - Y).square().mean(1).sum().backward()
    for before, after in zip(network.parameters(), two.module_.parameters(), strict=True):
        assert_equal(before - RATE * before.grad, after)


class Stop(Callback):
    def on_train_epoch_start(self, trainer, module):
        if trainer.current_epoch == 7:
            raise KeyboardInterrupt


def plateau(optimizer):
    return lr_scheduler.ReduceLROnPlateau(optimizer, patience=1, threshold=0.9, factor=0.5)


def test_a_schedule_resumes_tells_checkpoints_apart_and_can_be_saved(tmp_path, monkeypatch):
    def fit(schedule, **more):
        solver = {"optimizer": "sgd", "lr": RATE, "epochs": 14, "schedule": schedule, **more}
        return pr.ERM(solver=pr.solvers.Lightning(**solver)).fit(X, Y)

    monkeypatch.setattr("predlearn.training.callbacks._SAVING_SHARE", 1e9)
    fits = []
    for schedule in (halving, plateau):
        with pytest.raises(KeyboardInterrupt):
            fit(schedule, checkpoint=tmp_path, callbacks=Stop())
        fits.append(fit(schedule, checkpoint=tmp_path))
        np.testing.assert_array_equal(fits[-1].coef_, fit(schedule).coef_)
    assert fits[1].objective_ > 1.1 * fits[0].objective_
    fits[0].save(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(pr.load(tmp_path / "model.safetensors").coef_, fits[0].coef_)


def test_a_run_folder_tells_schedules_apart(tmp_path):
    def study(schedule):
        solver = {"lightning": {"epochs": 1, "schedule": schedule}}
        return pr.compare({"one": pr.ERM(solver=solver)}, X, Y, folds=2, out=tmp_path / "run")

    study(halving)
    assert study(cosine).plan.retired == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"optimizer": {"sgd": {"momentun": 0.9}}}, "Did you mean 'momentum'"),
        ({"optimizer": {"sgd": {"lr": 0.9}}}, "beside optimizer"),
        ({"optimizer": {"sgd": {"momentum": -1}}}, "refuses"),
        ({"optimizer": {"sgd": 0.9}}, "An optimizer is"),
        ({"schedule": "cosin"}, "Did you mean 'cosine'"),
        ({"schedule": lambda optimizer: 0.5}, "torch scheduler"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(pr.InputError, match=message):
        pr.ERM(solver={"lightning": arguments}).fit(X, Y)


def counts(rows, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"a": random.normal(size=rows), "years": random.uniform(1, 9, rows)})
    table["kind"] = random.choice(["p", "q"], rows)
    rate = np.exp(table["a"] / 2) * table["years"]
    return table, pd.DataFrame({"few": random.poisson(rate), "many": random.poisson(3 * rate)})


ONE = {"mlp": {"width": 8, "recipe": {"members": 1, "linear": False}}}


@pytest.mark.parametrize(
    "hypothesis", ["linear", ONE, nn.LazyLinear(2)], ids=["linear", "mlp", "own"]
)
def test_the_curve_and_the_best_state_are_those_of_the_users_rows(hypothesis):
    (x, y), (x_val, y_val) = counts(40, 0), counts(25, 1)
    solver, weight = {"lightning": {"epochs": 12}}, np.arange(1.0, 26)
    model = pr.ERM(hypothesis, "poisson", offset="log(years)", solver=solver)
    model.fit(x, y, X_val=x_val, y_val=y_val[["many", "few"]], sample_weight_val=weight)
    risk = model.risk(x_val, y_val, sample_weight=weight)
    assert min(abs(np.array(model.result_.history["validation"]) - risk)) < 1e-5
    if isinstance(hypothesis, nn.Module):
        return
    model.fit(x, y["few"], X_val=x_val, y_val=y_val["few"])
    risk = model.risk(x_val, y_val["few"])
    assert min(model.result_.history["validation"]) == pytest.approx(risk, rel=1e-5)


def test_validation_rows_are_never_trained_on_and_stack():
    solver = {"lightning": {"epochs": 3, "batch_size": 8, "trainer": {"precision": "64-true"}}}
    (x, y), others = counts(40, 0), [counts(9, 1), counts(30, 2)]
    fits = [Fit(pr.ERM(ONE, solver=solver), x, y, X_val=a, y_val=b) for a, b in others]
    with pytest.warns(pr.DataWarning, match="only 9 row"):
        assert fit_together(fits) == [None, None]
    first, second = (fit.model.result_.history for fit in fits)
    np.testing.assert_allclose(first["train"], second["train"], rtol=1e-12)
    alone = pr.ERM(ONE, solver=solver).fit(x, y, X_val=others[1][0], y_val=others[1][1])
    np.testing.assert_allclose(second["validation"], alone.result_.history["validation"])


def test_cv_picks_its_strength_on_the_users_rows():
    (x, y), (x_val, y_val), grid = counts(15, 0), counts(50, 1), [10, 1, 0.1, 0.01]

    def fit(strength, **rows):
        return pr.ERM("linear", "poisson", {"ridge": strength}, offset="log(years)").fit(
            x, y, **rows
        )

    risks = [fit(strength).risk(x_val, y_val) for strength in grid]
    model = fit({"grid": grid}, X_val=x_val, y_val=y_val)
    np.testing.assert_allclose(model.path_.validation, risks)
    assert model.strengths_["ridge"] == grid[np.argmin(risks)]
    assert "X_val was not used" in fit(1.0, X_val=x_val, y_val=y_val).result_.notes[0]
    with pytest.raises(pr.InputError, match="both X_val and y_val"):
        fit(1.0, X_val=x_val)
    with pytest.raises(pr.InputError, match=r"y_val: .*non-negative"):
        fit(1.0, X_val=x_val, y_val=-y_val)


class Plain(pr.ERMModule):
    def configure_optimizers(self):
        return SGD(self.parameters(), lr=RATE)


def test_a_scheduler_may_be_added_to_the_optimizer_of_a_users_parent_class():
    class Child(Plain):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            return [optimizer], [halving(optimizer)]

    assert_equal(trained(Child(penalty={"ridge": RIDGE})), by_hand("linear", SGD, halving))


def test_a_schedule_that_configure_optimizers_would_drop_is_refused():
    with pytest.raises(pr.InputError, match="returns no scheduler"):
        trained(Plain(schedule=halving))


@pytest.mark.parametrize("lr", [RATE, 2.0])
def test_a_named_rate_that_blows_the_risk_up_is_noted(lr):
    model = pr.ERM(solver=pr.solvers.Lightning(optimizer="sgd", lr=lr, epochs=10)).fit(X, Y)
    assert any("lower lr" in note for note in model.result_.notes) == (lr > 1)
