"""Fits that span processes: shared under DDP, or killed and resumed.

Each scenario is a function of this file, which runs it as a script.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback, LightningDataModule, Trainer
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import predlearn as pr
from predlearn.training import callbacks
from predlearn.training.batches import StackRows

# Odd numbers of rows, so that two processes cannot have equal shares.
X = np.random.default_rng(0).normal(size=(75, 3))
Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]
WEIGHT = np.linspace(0.1, 3, 75)
NETWORK = {"resnet": {"width": 8, "recipe": {"members": 2}}}


def run(scenario, folder):
    command = [sys.executable, __file__, scenario.__name__, str(folder)]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "MASTER_ADDR": "127.0.0.1"}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)


def estimator_figures(**devices):
    trainer = {"precision": "64-true", **devices}
    solver = {"lightning": {"epochs": 3, "batch_size": 15, "trainer": trainer}}
    penalty = {"ridge": 1e-3, "gradient": 0.1}
    model = pr.ERM(NETWORK, penalty=penalty, solver=solver, device="cpu").fit(X, Y, WEIGHT)
    history = model.result_.history
    return [*model.predict(X), *history["train"], *history["validation"]]


def module_figures(batch_size, **devices):
    module = pr.ERMModule(NETWORK, "squared", {"ridge": 1e-3})
    data = TensorDataset(*map(torch.from_numpy, (X, Y, WEIGHT)))
    sampler = {"use_distributed_sampler": False} if devices else {}
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    trainer = Trainer(
        max_epochs=3, accelerator="cpu", precision="64-true", **quiet, **devices, **sampler
    )
    trainer.fit(module, datamodule=Shards(data, batch_size))
    metrics = [float(trainer.callback_metrics[name]) for name in ("train_loss", "val_loss")]
    return [*module(torch.from_numpy(X)).tolist(), *metrics]


class Shards(LightningDataModule):
    """Lightning's own sampler would shuffle, and so make other batches than one process."""

    def __init__(self, data, batch_size):
        super().__init__()
        self.data, self.batch_size = data, batch_size

    def train_dataloader(self):
        shared = self.trainer.world_size > 1
        sampler = DistributedSampler(self.data, shuffle=False) if shared else None
        return DataLoader(self.data, self.batch_size, sampler=sampler)

    val_dataloader = train_dataloader


def two_processes(folder):
    devices = {"devices": 2, "strategy": "ddp_fork"}
    np.save(folder / "estimator.npy", estimator_figures(**devices))
    np.save(folder / "module.npy", module_figures(8, **devices))


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings(
    "ignore::lightning.fabric.utilities.warnings.PossibleUserWarning", "ignore:.*LeafSpec"
)
def test_two_processes_match_one_and_count_each_row_once(tmp_path):
    finished = run(two_processes, tmp_path)
    assert finished.returncode == 0, finished.stderr
    np.testing.assert_allclose(np.load(tmp_path / "estimator.npy"), estimator_figures(), atol=1e-9)
    alone = module_figures(16)
    np.testing.assert_allclose(np.load(tmp_path / "module.npy"), alone, atol=1e-6)
    assert alone[-1] == pytest.approx(np.average((alone[:75] - Y) ** 2, weights=WEIGHT))


class Stopper(Callback):
    """Calls ``stop`` in the middle of the fourth epoch."""

    def __init__(self, stop):
        self.stop = stop

    def on_train_batch_start(self, trainer, module, batch, number):
        if (trainer.current_epoch, number) == (3, 2):
            self.stop()


def resumable(hypothesis, folder, *watchers, y=Y):
    solver = {"epochs": 6, "batch_size": 16, "checkpoint": folder, "callbacks": list(watchers)}
    return pr.ERM(hypothesis, solver={"lightning": solver}, device="cpu").fit(X, y)


def killed(folder):
    resumable(NETWORK, folder, Stopper(lambda: signal.raise_signal(signal.SIGKILL)))


def assert_same_fit(resumed, undisturbed):
    states = resumed.module_.state_dict(), undisturbed.module_.state_dict()
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert resumed.result_.history == undisturbed.result_.history


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_fit_resumes_to_the_same_weights(tmp_path):
    assert run(killed, tmp_path).returncode == -signal.SIGKILL
    assert len(list(tmp_path.glob("*.ckpt"))) == 1
    assert_same_fit(resumable(NETWORK, tmp_path), resumable(NETWORK, None))
    assert len(list(tmp_path.glob("*.ckpt"))) == 1


def test_resuming_skips_the_work_done_and_repeats_dropout(tmp_path, monkeypatch):
    def fail():
        raise MemoryError

    class Epochs(Callback):
        def on_train_epoch_start(self, trainer, module):
            seen.append(trainer.current_epoch)

    monkeypatch.setattr(callbacks, "_SAVING_SHARE", np.inf)
    module = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
    with pytest.raises(MemoryError):
        resumable(module, tmp_path, Stopper(fail))
    seen, undisturbed = [], resumable(module, None)
    for _ in range(2):
        assert_same_fit(resumable(module, tmp_path, Epochs()), undisturbed)
    assert seen == [3, 4, 5]
    assert_same_fit(resumable(module, tmp_path, y=-Y), resumable(module, None, y=-Y))


def test_a_fit_that_no_callback_watches_resumes(tmp_path, monkeypatch):
    def counted(rows, epoch):
        epochs.append(epoch)
        if epochs == [0, 1, 2, 3]:
            raise MemoryError
        return order(rows, epoch)

    epochs, order, undisturbed = [], StackRows.order, resumable(NETWORK, None)
    monkeypatch.setattr(callbacks, "_SAVING_SHARE", np.inf)
    monkeypatch.setattr(StackRows, "order", counted)
    with pytest.raises(MemoryError):
        resumable(NETWORK, tmp_path)
    assert_same_fit(resumable(NETWORK, tmp_path), undisturbed)
    assert epochs == [0, 1, 2, 3, 3, 4, 5]


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
