"""Training on a GPU must agree with training on the CPU."""

import numpy as np
import pytest
import torch

import predlearn as pr
from predlearn.training import graphs

pytestmark = pytest.mark.cuda

X = np.random.default_rng(0).normal(size=(400, 4))
Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]


def predictions(hypothesis, loss, device, **solver):
    solver = {"epochs": 3, "batch_size": 16, "trainer": {"precision": "64-true"}, **solver}
    model = pr.ERM(hypothesis, loss, {"ridge": 1e-3}, solver={"lightning": solver}, device=device)
    model.fit(X, Y if loss == "squared" else Y > 0, np.linspace(1, 2, len(X)))
    assert all(not tensor.is_cuda for tensor in model.module_.state_dict().values())
    return model.predict(X) if loss == "squared" else model.decision_function(X)


@pytest.mark.parametrize("options", [{}, {"cuda_graphs": False}, {"stream": True}], ids=str)
@pytest.mark.parametrize("loss", ["squared", "smooth_zero_one"])
@pytest.mark.parametrize("hypothesis", ["linear", "resnet"])
def test_cuda_matches_the_cpu(hypothesis, loss, options):
    on_gpu = predictions(hypothesis, loss, "cuda", **options)
    np.testing.assert_allclose(on_gpu, predictions(hypothesis, loss, "cpu"), atol=1e-3)


def test_steps_are_replayed_and_the_generator_is_restored(monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(graphs.torch.cuda.CUDAGraph, "replay", lambda g: replays.append(replay(g)))
    before = torch.cuda.get_rng_state()
    predictions("resnet", "squared", "cuda")
    assert len(replays) > 40
    assert torch.equal(torch.cuda.get_rng_state(), before)


def test_mixed_precision_costs_no_accuracy():
    risks = [
        pr.ERM({"resnet": {"width": 256, "recipe": {"mixed_precision": mixed}}}, device="cuda")
        .fit(X[:300], Y[:300])
        .risk(X[300:], Y[300:])
        for mixed in (True, False)
    ]
    assert risks[0] < 1.2 * risks[1]


def test_images_train_on_the_gpu():
    bright = np.arange(64) % 2
    images = np.random.default_rng(0).integers(0, 128, (64, 3, 16, 16), dtype=np.uint8)
    images[bright == 1] += 100
    assert (
        pr.ERM("conv_resnet", "logistic", device="cuda").fit(images, bright).score(images, bright)
        == 1
    )
