"""The Lightning solver: its optima, its arguments, and what it leaves behind."""

import logging
import math
import os
import signal
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.utilities import rank_zero_only
from reference_cases import cases, fitted
from torch import nn

import predlearn as pr
from predlearn.hypotheses.base import seeded
from predlearn.training import callbacks, internals, jobs, muon

TRAINABLE = [name for name, loss in pr.losses.FAMILY.members.items() if loss.trainable]
SMALL = {"resnet": {"width": 8, "recipe": {"members": 2}}}
KNOWN = ["ridge", "lasso", "lad", "huber", "logit", "logistic_ridge", "svm", "quantile"]
KNOWN += ["logistic_lasso", "multinomial", "spline"]


def lightning(**arguments):
    return {"lightning": arguments}


def classifies(loss):
    return isinstance(pr.losses.resolve(loss), pr.losses.ClassLoss)


def noiseless(loss, rows=300):
    z = np.random.default_rng(0).normal(size=(rows, 3))
    signal = z @ [1.0, -2.0, 0.5]
    X = z * [1e-2, 1.0, 3e3] + [5.0, -400.0, 1e6]
    return X, np.where(signal > 0.3, "yes", "no") if classifies(loss) else 50 * signal + 2e3


def noisy(rows=120):
    random = np.random.default_rng(1)
    X = random.normal(size=(rows, 3))
    return X, X @ [1.0, -2.0, 0.5] + random.normal(size=rows)


@pytest.mark.parametrize("case", cases(*KNOWN))
def test_defaults_reach_the_known_objective(case):
    model = fitted(case, solver="lightning")
    assert model.objective_ == pytest.approx(case["expected"]["objective"], rel=1e-3)
    assert model.result_.status == "uncertified"


@pytest.mark.parametrize("hypothesis", ["linear", "polynomial", "perceptron", "mlp", "resnet"])
@pytest.mark.parametrize("loss", TRAINABLE)
@pytest.mark.filterwarnings("ignore:The classes show separation")
def test_every_loss_trains_every_hypothesis_under_every_penalty(loss, hypothesis):
    X, y = noiseless(loss, 60)
    y = y if classifies(loss) else y / 100
    # A deviance measures relative errors, which must be large enough to outweigh the penalty.
    y = np.exp(y / 2 - 9) if pr.losses.resolve(loss).support else y
    # Without noise the default delta is near 0, and any penalty outweighs the loss.
    loss = {"huber": {"delta": 1.0}} if loss == "huber" else loss
    if hypothesis in ("mlp", "resnet"):
        hypothesis = {hypothesis: SMALL["resnet"]}
    for penalty, power in [(None, 0), ({"ridge": 1e-3}, 2), ({"lasso": 1e-3}, 1)]:
        solver = lightning(epochs=2, batch_size=4, lr=0.05)
        model = pr.ERM(hypothesis, loss, penalty, solver=solver).fit(X, y)
        assert model.score(X, y) > (0.7 if classifies(loss) else 0.3)
        weights = model.module_.penalized().detach()
        members = 2 if isinstance(hypothesis, dict) else 1
        size = float(weights.abs().pow(power).sum()) / members if power else 0.0
        assert model.objective_ == pytest.approx(model.risk(X, y) + 1e-3 * size)


@pytest.mark.filterwarnings("ignore:The classes show separation")
@pytest.mark.parametrize("hypothesis", ["linear", "polynomial", "perceptron", "resnet"])
@pytest.mark.parametrize("loss", ["l2", "l1", "logistic", "hinge", "smooth_zero_one"])
def test_defaults_fit_noiseless_rows_in_awkward_units(loss, hypothesis):
    X, y = noiseless(loss)
    for solver in ("auto", "lightning"):
        model = pr.ERM(hypothesis, loss, solver=solver).fit(X, y)
        assert model.score(X, y) >= (0.9 if classifies(loss) else 0.92)
        if model.result_.solver == "lightning":
            break


@pytest.mark.parametrize("shape", [(4,), (4, 1)])
def test_a_target_may_be_a_column(shape):
    x = np.array([[-1.0], [0.0], [1.0], [2.0]])
    model = pr.ERM(solver="lightning").fit(x, (2 * x + 1).reshape(shape))
    np.testing.assert_allclose(model.predict(x), [-1, 1, 3, 5], atol=1e-6)


def test_small_weighted_batches_reach_the_weighted_optimum():
    X, y = noisy()
    weight = np.exp(X[:, 0] * y / 2).clip(max=20)
    exact = pr.OLS().fit(X, y, weight)
    model = pr.ERM(solver=lightning(epochs=40, batch_size=4, lr=0.05)).fit(X, y, weight)
    assert model.objective_ == pytest.approx(exact.objective_, rel=2e-3)


@pytest.mark.parametrize(
    "optimizer", ["adam", "muon", "sgd", "rmsprop", "lbfgs", torch.optim.Adamax]
)
def test_each_optimizer_reaches_least_squares(optimizer):
    X, y = noisy()
    epochs = 3 if optimizer == "lbfgs" else 150
    model = pr.ERM(solver=lightning(optimizer=optimizer, epochs=epochs)).fit(X, y)
    assert model.objective_ == pytest.approx(pr.OLS().fit(X, y).objective_, rel=1e-3)


@seeded(0)
def test_own_modules_serve_as_hypothesis_loss_and_penalty():
    class Squares(nn.Module):
        def forward(self, weights):
            return 0.3 * weights.square().sum()

    X, y = noisy()
    y = 1e3 * y + 1e6
    own = pr.ERM(nn.Linear(3, 1), nn.MSELoss(), Squares()).fit(X, y)
    exact = pr.OLS(ridge=0.3).fit(X, y)
    assert own.objective_ == pytest.approx(exact.objective_, rel=1e-5)


class Watcher(Callback):
    def __init__(self, action=None):
        self.batches, self.action = [], action

    def on_train_batch_end(self, trainer, module, outputs, batch, number):
        assert isinstance(module, LightningModule)
        self.batches.append(batch.y.shape)
        if self.action:
            self.action()


def test_a_callback_sees_every_step_and_changes_nothing():
    X, y = noisy()
    watcher, budget = Watcher(), {"epochs": 3, "batch_size": 2}
    watched = pr.ERM(SMALL, solver=lightning(callbacks=[watcher], **budget)).fit(X, y)
    assert watcher.batches == [(2, 2)] * (3 * math.ceil(105 / 2))
    assert watched.result_.iterations == len(watcher.batches)
    alone = pr.ERM(SMALL, solver=lightning(**budget)).fit(X, y)
    np.testing.assert_array_equal(watched.predict(X), alone.predict(X))


def test_curves_reach_the_csv_logger_and_checkpoints_their_folder(tmp_path):
    saver = ModelCheckpoint(tmp_path / "best", monitor="val_loss")
    solver = lightning(epochs=4, logger={"csv": tmp_path}, callbacks=[saver])
    model = pr.ERM(SMALL, solver=solver).fit(*noisy())
    curves = pd.read_csv(tmp_path / "version_0" / "metrics.csv")
    np.testing.assert_allclose(curves["val_loss"], model.result_.history["validation"], rtol=1e-6)
    np.testing.assert_allclose(curves["train_loss"], model.result_.history["train"], rtol=1e-6)
    assert curves["val_rmse"].notna().all()
    assert os.path.exists(saver.best_model_path)


def test_an_early_stopping_callback_starts_afresh_in_each_fit():
    stopper = EarlyStopping("val_loss", min_delta=1e9, patience=2)
    model = pr.ERM(SMALL, solver=lightning(epochs=50, callbacks=[stopper]))
    for _ in range(2):
        result = model.fit(*noisy()).result_
        assert (result.status, len(result.history["step"])) == ("early_stopped", 3)


def test_a_fit_leaves_no_trace(tmp_path, monkeypatch, capfd):
    def state():
        level = logging.getLogger("lightning.pytorch").level
        flags = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
        handlers = signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)
        return level, flags, generators, handlers, list(warnings.filters), dict(os.environ)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_NTASKS", "4")
    module = nn.Sequential(nn.Linear(3, 4), nn.Dropout(), nn.Linear(4, 1))
    before = state()
    pr.ERM(module, solver=lightning(epochs=2, trainer={"deterministic": True})).fit(*noisy())
    assert state() == before
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())


def test_a_long_fit_in_a_terminal_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr(callbacks, "_QUIET_SECONDS", 0.0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    pr.ERM(solver=lightning(epochs=2)).fit(*noisy())
    assert "Training" in capsys.readouterr().err
    pr.ERM(solver=lightning(epochs=2, progress=False)).fit(*noisy())
    assert capsys.readouterr().err == ""


def test_a_loss_that_is_not_finite_is_an_error():
    with pytest.raises(pr.DivergenceError):
        pr.ERM(SMALL, solver=lightning(optimizer="sgd", lr=1e6, epochs=20)).fit(*noisy())


def test_interruptions_reach_the_caller():
    def interrupt():
        raise KeyboardInterrupt

    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        pr.ERM(solver=lightning(callbacks=Watcher(interrupt))).fit(*noisy())
    assert signal.getsignal(signal.SIGINT) == handler
    terminate = Watcher(lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        pr.ERM(solver=lightning(callbacks=terminate)).fit(*noisy())


def test_an_interruption_during_set_up_leaves_ctrl_c_working():
    class Impatient(Callback):
        def setup(self, trainer, module, stage):
            raise KeyboardInterrupt

    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        pr.ERM(solver=lightning(callbacks=Impatient())).fit(*noisy())
    assert signal.getsignal(signal.SIGINT) == handler


def test_any_task_of_a_cluster_job_writes_its_log(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "1")
    # Lightning reads that variable when it is imported.
    monkeypatch.setattr(rank_zero_only, "rank", 1)
    pr.ERM(solver=lightning(epochs=2, logger={"csv": tmp_path})).fit(*noisy())
    assert len(pd.read_csv(tmp_path / "version_0" / "metrics.csv")) == 2
    assert rank_zero_only.rank == 1


@pytest.mark.cuda
def test_a_named_gpu_takes_even_a_small_problem():
    devices = []

    class Where(Callback):
        def on_train_start(self, trainer, module):
            devices.append(module.device.type)

    pr.ERM(solver=lightning(epochs=1, callbacks=Where(), trainer={"devices": [0]})).fit(*noisy())
    assert devices == ["cuda"]


@pytest.mark.cuda
def test_a_step_with_the_roughness_penalty_is_captured():
    """A failed capture would warn."""
    fits = [
        pr.ERM("spline", penalty={"roughness": 0.1}, solver=lightning(epochs=6), device=device)
        for device in ("cuda", "cpu")
    ]
    on_gpu, on_cpu = (model.fit(*noisy()).objective_ for model in fits)
    assert on_gpu == pytest.approx(on_cpu, rel=1e-4)


def mixed(precision, scale=2.0**8):
    """Lightning scales the loss only on a GPU, unless it is given the plugin."""
    scaler = torch.amp.GradScaler("cpu", scale) if precision == "16-mixed" else None
    return {"plugins": [MixedPrecision(precision, "cpu", scaler)]}


@pytest.mark.parametrize("members", [1, 2])
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_clipping_under_mixed_precision_bounds_the_true_gradient(precision, members):
    norms = []

    class Norms(Callback):
        def on_train_batch_end(self, trainer, module, *arguments):
            gradients = [parameter.grad.flatten(1) for parameter in module.parameters()]
            norms.append(torch.cat(gradients, 1).norm(dim=1))

    solver = lightning(
        epochs=1, callbacks=Norms(), trainer={"gradient_clip_val": 0.01, **mixed(precision)}
    )
    pr.ERM({"mlp": {"width": 8, "recipe": {"members": members}}}, solver=solver).fit(*noisy())
    np.testing.assert_allclose(torch.stack(norms), 0.01, rtol=1e-3)


def test_muon_skips_the_steps_that_overflow_in_16_bits():
    X, y = noisy()
    trainer = mixed("16-mixed", scale=2.0**24)
    solver = lightning(optimizer="muon", epochs=8, lr=0.05, batch_size=16, trainer=trainer)
    model = pr.ERM({"mlp": {"width": 16, "recipe": {"members": 1}}}, solver=solver).fit(X, y)
    assert model.score(X, y) > 0.5


def test_muon_survives_a_momentum_whose_norm_underflows():
    weights = nn.Parameter(torch.zeros(128, 128))
    optimizer = muon.Muon([{"params": [weights], "matrices": True}], lr=0.01)
    weights.grad = torch.full_like(weights, 1e-23)
    optimizer.step()
    assert weights.abs().max() < 0.01


def test_torchs_public_functions_give_the_same_fit(monkeypatch):
    X, y = noisy()
    model = pr.ERM(SMALL, solver=lightning(epochs=3))
    quick = model.fit(X, y).predict(X)
    monkeypatch.setattr(internals, "_HAS_KERNELS", False)
    np.testing.assert_allclose(model.fit(X, y).predict(X), quick, atol=1e-5)


def test_streaming_and_encoding_by_batch_change_nothing(monkeypatch):
    X, y = noisy()
    resident = pr.ERM(SMALL, solver=lightning(epochs=5)).fit(X, y).predict(X)
    monkeypatch.setattr(jobs, "_MOST_ENCODED", 0)
    streamed = pr.ERM(SMALL, solver=lightning(epochs=5, stream=True)).fit(X, y).predict(X)
    np.testing.assert_allclose(streamed, resident, atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"epochs": 0}, "epochs must be"),
        ({"optimizer": "adamm"}, "Did you mean 'adam'"),
        ({"trainer": {"max_step": 3}}, "Did you mean 'max_steps'"),
        ({"trainer": {"precision": "half"}}, "Lightning refuses"),
        ({"epochs": 2, "trainer": {"max_epochs": 3}}, "disagree"),
        ({"trainer": {"accelerator": "cpu", "devices": [0]}}, "Lightning refuses"),
        ({"logger": "csv"}, "logger must be"),
        ({"callbacks": [3]}, "must be a lightning.Callback"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(pr.InputError, match=message):
        pr.ERM(solver=lightning(**arguments)).fit(*noisy())
