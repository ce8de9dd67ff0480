"""``ERMModule`` in the user's own ``Trainer``."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from lightning.fabric.accelerators import MPSAccelerator
from lightning.pytorch import Trainer
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import predlearn as pr
from predlearn.hypotheses.base import seeded
from predlearn.training import internals, loaders

# Lightning's advice on workers and absent validation, and its own use of a retired torch class.
pytestmark = pytest.mark.filterwarnings(
    "ignore::lightning.fabric.utilities.warnings.PossibleUserWarning", "ignore:.*LeafSpec"
)


with seeded(0):
    LINE = nn.Linear(3, 1)


def trainer(epochs, accelerator="cpu", **others):
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    quiet["enable_model_summary"] = False
    return Trainer(max_epochs=epochs, accelerator=accelerator, **quiet, **others)


def rows(count=100):
    generator = torch.Generator().manual_seed(0)
    z = torch.randn(count, 4, generator=generator)
    return z[:, :3] * 100 + 1000, z @ torch.tensor([1.0, -2.0, 0.5, 0.3])


def loader(*tensors, size=50):
    return DataLoader(TensorDataset(*tensors), batch_size=size)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize("hypothesis", ["linear", LINE], ids=["linear", "own"])
def test_it_reaches_the_weighted_ridge_optimum(hypothesis, scale):
    (x, y), weight = rows(), torch.arange(100.0)
    y = scale * (y + 5)
    module = pr.ERMModule(hypothesis, "squared", {"ridge": 0.5})
    trainer(200).fit(module, loader(x, y[:, None], weight, size=100))
    exact = pr.OLS(ridge=0.5).fit(x, y, weight).predict(x)
    np.testing.assert_allclose(module(x).detach(), exact, atol=0.01 * scale)


@pytest.mark.parametrize("labels", [(0, 1), (-1, 1), (3, 5, 9)])
def test_metrics_and_predictions_use_the_labels_given(labels):
    x, signal = rows()
    y = torch.tensor(labels)[signal.argsort().argsort() * len(labels) // 100]
    module, fitter = pr.ERMModule({"mlp": {"width": 16}}, "logistic"), trainer(15)
    fitter.fit(module, loader(x, y, size=20), loader(x, y, size=33))
    accuracy = float(fitter.callback_metrics["val_accuracy"])
    predicted = torch.cat(fitter.predict(module, loader(x)))
    assert accuracy == pytest.approx(float((predicted == y).double().mean()))
    assert accuracy > 0.8


@pytest.mark.parametrize("hypothesis", ["polynomial", "resnet", LINE], ids=str)
def test_a_checkpoint_loads_and_resumes(hypothesis, tmp_path):
    (x, y), path = rows(), tmp_path / "model.ckpt"
    module, fitter = pr.ERMModule(hypothesis, "huber", {"lasso": 0.01}), trainer(2)
    fitter.fit(module, loader(x, y))
    [figures] = fitter.test(module, loader(x, y), verbose=False)
    fitter.save_checkpoint(path)
    own = {"hypothesis": hypothesis} if isinstance(hypothesis, nn.Module) else {}
    loaded = pr.ERMModule.load_from_checkpoint(path, weights_only=True, **own)
    assert trainer(1).test(loaded, loader(x, y), verbose=False) == [figures]
    resumed = pr.ERMModule(hypothesis, "huber", {"lasso": 0.01})
    trainer(10).fit(resumed, loader(x, y), ckpt_path=path)
    assert (resumed(x) - y).square().mean().sqrt() < figures["test_rmse"]


def test_tokens_reach_an_own_module_as_they_are():
    tokens = torch.arange(100).remainder(5).view(-1, 1)
    embedding = nn.Embedding.from_pretrained(torch.zeros(5, 1), freeze=False)
    module = pr.ERMModule(nn.Sequential(embedding, nn.Flatten()), lr=0.3)
    trainer(100).fit(module, loader(tokens, tokens.square()))
    np.testing.assert_allclose(module(tokens[:5]).detach(), [0, 1, 4, 9, 16], atol=0.3)


def test_on_a_mac_mps_is_refused_and_the_cpu_serves():
    with mock.patch.object(MPSAccelerator, "is_available", return_value=True):
        with pytest.raises(pr.InputError, match="accelerator='cpu'"):
            trainer(1, "auto").fit(pr.ERMModule(), loader(*rows()))
        trainer(1).fit(pr.ERMModule(), loader(*rows()))


def test_gradients_are_clipped_under_mixed_precision():
    module = pr.ERMModule({"mlp": {"width": 8}})
    trainer(1, precision="bf16-mixed", gradient_clip_val=0.01).fit(module, loader(*rows()))
    gradients = torch.cat([parameter.grad.flatten() for parameter in module.parameters()])
    assert float(gradients.norm()) == pytest.approx(0.01, rel=1e-3)


def test_the_first_rows_are_found_without_lightnings_private_source(monkeypatch):
    def publicly(fitter):
        class Public:
            fit_loop = SimpleNamespace(setup_data=fitter.fit_loop.setup_data)
            train_dataloader = property(lambda _: fitter.train_dataloader)

        return internals.training_loader(Public())

    (x, y), modules = rows(), [pr.ERMModule(), pr.ERMModule()]
    trainer(2).fit(modules[0], loader(x, y))
    monkeypatch.setattr(loaders, "training_loader", publicly)
    trainer(2).fit(modules[1], loader(x, y))
    assert torch.equal(modules[0](x), modules[1](x))


def test_mistakes_are_named():
    x, y = rows()
    with pytest.raises(pr.InputError, match="seen no data"):
        pr.ERMModule()(x)
    with pytest.raises(pr.InputError, match="a weight for each"):
        trainer(1).fit(pr.ERMModule(), loader(x, y, x))
    with pytest.raises(pr.InputError, match="label 2 is not among"):
        module = pr.ERMModule(loss="hinge").build(x, y > 0)
        trainer(1).fit(module, loader(x, torch.full((100,), 2)))
    with pytest.raises(pr.DivergenceError):
        trainer(3).fit(pr.ERMModule("mlp", optimizer="sgd", lr=1e9), loader(x, y))
