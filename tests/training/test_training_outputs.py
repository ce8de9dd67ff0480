"""Training with links, offsets and several outputs."""

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Trainer
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import predlearn as pr
from predlearn.estimator import Fit, fit_together
from predlearn.hypotheses.base import seeded

pytestmark = pytest.mark.filterwarnings(
    "ignore::lightning.fabric.utilities.warnings.PossibleUserWarning", "ignore:.*LeafSpec"
)


class MeanAndSpread(nn.Module):
    outputs, smooth = 2, True

    def forward(self, score, y):
        return score[:, 1] + ((y - score[:, 0]) / score[:, 1].exp()) ** 2 / 2

    def inverse_link(self, score):
        return score[:, 0]


RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(120, 3)) * [1, 1, 0.3], columns=["a", "b", "shift"])
NOISY = X[["a", "b"]].to_numpy() + RANDOM.normal(size=(120, 2))
COUNTS = RANDOM.poisson(np.exp(NOISY / 2 + 1)).astype(float)
CASES = {
    "poisson": ("poisson", COUNTS[:, 0]),
    "gamma": ("gamma", 1e4 * np.exp(NOISY[:, 0] / 2)),
    "tweedie targets": ("tweedie", COUNTS * [1e4, 1e-2]),
    "huber targets": ("huber", NOISY * [1e6, 1e-3]),
    "labels": ("logistic", (NOISY > 0).astype(float)),
    "quantiles": ({"quantile": {"tau": [0.1, 0.5, 0.9]}}, 1e3 * NOISY[:, 0]),
    "gaussian": ("gaussian", 1e5 * NOISY[:, 0]),
    "own": (MeanAndSpread(), 30 * NOISY[:, 0]),
}
QUIET = {
    "accelerator": "cpu", "logger": False, "enable_checkpointing": False,
    "enable_progress_bar": False, "enable_model_summary": False,
}  # fmt: skip
EXACTLY = {"lightning": {"epochs": 3, "batch_size": 32, "trainer": {"precision": "64-true"}}}
SMALL = {"mlp": {"width": 8, "recipe": {"members": 2}}}


def scores(model):
    return model.module_.scores(model.transform_features(X)).numpy()


@pytest.mark.parametrize("case", CASES)
def test_trained_lines_reach_the_exact_fit_beside_an_offset(case):
    loss, y = CASES[case]
    offset = None if case == "own" else "shift"
    exact = pr.ERM("linear", loss, offset=offset).fit(X, y)
    with seeded(0):
        own = nn.Linear(exact.module_.theta.shape[0] - 1, exact.loss_.outputs)
    for hypothesis in ("linear", own):
        model = pr.ERM(hypothesis, loss, offset=offset, solver={"lightning": {"epochs": 150}})
        error = np.abs(scores(model.fit(X, y)) - scores(exact)).mean(0)
        assert np.all(error < 0.05 * scores(exact).std(0))


@pytest.mark.parametrize("case", CASES)
def test_the_module_reaches_the_exact_fit_and_loads(case, tmp_path):
    loss, y = CASES[case]
    x, exact = torch.tensor(X.to_numpy()), pr.ERM("linear", loss).fit(X, y)
    rows = DataLoader([(x, torch.tensor(y))], batch_size=None)
    module, trainer = pr.ERMModule("linear", loss), Trainer(**QUIET, max_epochs=80)
    trainer.fit(module, rows)
    error = np.abs(module(x).detach().numpy() - scores(exact)).mean(0)
    # The minimum of a quantile loss is flat.
    assert np.all(error < (0.3 if case == "quantiles" else 0.15) * scores(exact).std(0))
    logged = trainer.callback_metrics
    if not module.learned.get("deviations"):
        assert float(logged["train_loss"]) == pytest.approx(exact.objective_, rel=0.02)
    assert all(value.isfinite() for value in logged.values())
    assert ("train_rmse" in logged) == (case not in ("quantiles", "labels"))
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    own = {"loss": loss} if case == "own" else {}
    loaded = pr.ERMModule.load_from_checkpoint(tmp_path / "last.ckpt", weights_only=True, **own)
    [predicted] = trainer.predict(loaded, rows)
    assert predicted.shape == exact.predict(X).shape
    assert torch.equal(predicted, module.predict_step(x))
    assert trainer.test(loaded, rows, verbose=False) == trainer.test(module, rows, verbose=False)


def test_the_module_refuses_targets_outside_the_support():
    x, y = torch.tensor(X.to_numpy()), torch.tensor(COUNTS[:, 0])
    with pytest.raises(pr.InputError, match="needs positive targets"):
        pr.ERMModule(loss="gamma").build(x, y)
    module = pr.ERMModule(loss="poisson").build(x, y)
    with pytest.raises(pr.InputError, match="needs non-negative targets"):
        Trainer(**QUIET).fit(module, DataLoader(TensorDataset(x, y - 1), batch_size=60))


def test_a_network_learns_targets_of_any_size_about_as_well_as_alone():
    random = np.random.default_rng(1)
    x = random.normal(size=(1000, 4))
    y = np.c_[np.sin(2 * x[:, 0]) + x[:, 1], x[:, 2] * x[:, 3]] + random.normal(size=(1000, 2)) / 3
    y *= [1e6, 1e-3]

    def error(target):
        model = pr.ERM({"resnet": {"recipe": {"members": 2}}}).fit(x[:500], target[:500])
        return np.sqrt(np.mean((model.predict(x[500:]) - target[500:]) ** 2, axis=0))

    assert np.all(error(y) < 1.2 * np.array([error(target) for target in y.T]))


def test_balancing_leaves_a_penalized_optimum_where_it_is():
    units = [1e6, 1e-3]
    y, exact = NOISY * units, pr.OLS(0.5).fit(X, NOISY * units).predict(X)
    for hypothesis in ("linear", nn.LazyLinear(2), {"perceptron": {"activation": "identity"}}):
        model = pr.ERM(hypothesis, penalty={"ridge": 0.5}, solver={"lightning": {"epochs": 200}})
        np.testing.assert_allclose(model.fit(X, y).predict(X) / units, exact / units, atol=1e-2)


@pytest.mark.parametrize("hypothesis", ["linear", SMALL], ids=["linear", "mlp"])
def test_a_fit_does_not_depend_on_the_targets_that_it_is_stacked_with(hypothesis):
    fits = [
        Fit(pr.ERM(hypothesis, "poisson", offset=offset, solver=EXACTLY), X, COUNTS * units)
        for offset in (None, "shift")
        for units in ([1, 1], [1e6, 1e-3])
    ]
    assert fit_together(fits) == [None] * 4
    for fit in fits:
        stacked = fit.model.predict(X)
        np.testing.assert_allclose(stacked, fit.model.fit(X, fit.y).predict(X), rtol=1e-8)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("hypothesis", "case"),
    [("linear", "tweedie targets"), *((SMALL, c) for c in ("huber targets", "labels", "gaussian"))],
    ids=str,
)
def test_replayed_steps_match_the_cpu(hypothesis, case):
    """A failed capture would warn."""
    loss, y = CASES[case]
    solver = {"lightning": {**EXACTLY["lightning"], "epochs": 2}}
    on_gpu, on_cpu = (
        scores(pr.ERM(hypothesis, loss, offset="shift", solver=solver, device=device).fit(X, y))
        for device in ("cuda", "cpu")
    )
    assert np.all(np.abs(on_gpu - on_cpu) < 1e-3 * on_cpu.std(0))
