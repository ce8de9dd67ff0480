"""Training on a GPU must agree with training on the CPU. Without one, the stand-in serves."""

import subprocess
import sys
from contextlib import nullcontext
from functools import cache
from unittest import mock

import numpy as np
import pytest
import torch

import predlearn as pr
from predlearn.training import fitting, graphs

X = np.random.default_rng(0).normal(size=(400, 4))
Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]


def predictions(hypothesis, loss, device, **solver):
    solver = {"epochs": 2, "batch_size": 16, "trainer": {"precision": "64-true"}, **solver}
    model = pr.ERM(hypothesis, loss, {"ridge": 1e-3}, solver={"lightning": solver}, device=device)
    model.fit(X, Y if loss == "squared" else Y > 0, np.linspace(1, 2, len(X)))
    assert all(not tensor.is_cuda for tensor in model.module_.state_dict().values())
    return model.predict(X) if loss == "squared" else model.decision_function(X)


@cache
def on_cpu(hypothesis, loss):
    return predictions(hypothesis, loss, "cpu")


@pytest.mark.cuda
@pytest.mark.parametrize("options", [{}, {"cuda_graphs": False}, {"stream": True}], ids=str)
@pytest.mark.parametrize("loss", ["squared", "smooth_zero_one"])
@pytest.mark.parametrize("hypothesis", ["linear", "resnet"])
def test_cuda_matches_the_cpu(hypothesis, loss, options):
    on_gpu = predictions(hypothesis, loss, "cuda", **options)
    np.testing.assert_allclose(on_gpu, on_cpu(hypothesis, loss), atol=1e-3)


@pytest.mark.cuda
@pytest.mark.real_gpu("streams")
def test_a_fit_on_the_callers_own_stream_matches_the_cpu():
    with torch.cuda.stream(torch.cuda.Stream()):
        on_gpu = predictions("resnet", "squared", "cuda")
    np.testing.assert_allclose(on_gpu, on_cpu("resnet", "squared"), atol=1e-3)


@pytest.mark.cuda
@pytest.mark.real_gpu("a second device", count=2)
def test_a_fit_on_another_gpu_leaves_the_current_one():
    on_gpu = predictions("resnet", "squared", "cuda:1")
    np.testing.assert_allclose(on_gpu, on_cpu("resnet", "squared"), atol=1e-3)
    assert torch.cuda.current_device() == 0


@pytest.mark.cuda
@pytest.mark.real_gpu("a driver")
def test_fits_on_the_cpu_never_start_cuda():
    script = """
import numpy as np, torch, predlearn as pr
X = np.random.default_rng(0).normal(size=(40, 2))
for device in ("cpu", "auto"):
    pr.ERM("resnet", solver={"lightning": {"epochs": 2}}, device=device).fit(X, X[:, 0])
    pr.OLS(device=device).fit(X, X[:, 0])
assert not torch.cuda.is_initialized()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.cuda
def test_steps_are_replayed_and_the_generator_is_restored(monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(replay(g)))
    before = torch.cuda.get_rng_state()
    predictions("resnet", "squared", "cuda")
    assert len(replays) > 30
    assert torch.equal(torch.cuda.get_rng_state(), before)


@pytest.mark.cuda
@pytest.mark.real_gpu("autocast")
def test_mixed_precision_costs_no_accuracy():
    risks = [
        pr.ERM({"resnet": {"width": 256, "recipe": {"mixed_precision": mixed}}}, device="cuda")
        .fit(X[:300], Y[:300])
        .risk(X[300:], Y[300:])
        for mixed in (True, False)
    ]
    assert risks[0] < 1.2 * risks[1]


@pytest.mark.cuda
def test_images_train_on_the_gpu():
    bright = np.arange(64) % 2
    images = np.random.default_rng(0).integers(0, 128, (64, 3, 8, 8), dtype=np.uint8)
    images[bright == 1] += 100
    solver = {"lightning": {"epochs": 10, "batch_size": 32}}
    model = pr.ERM("conv_resnet", "logistic", solver=solver, device="cuda").fit(images, bright)
    assert model.score(images, bright) == 1


class Stepped(Exception):
    pass


STEPS = [("resnet", name, None) for name, m in pr.losses.FAMILY.members.items() if m.trainable]
STEPS += [(h, "squared", p) for h in ("linear", "mlp") for p in ("ridge", "lasso", "group_lasso")]
STEPS += [("spline", "absolute", "roughness"), ("perceptron", "hinge", None)]
STEPS += [("conv_resnet", "logistic", "ridge")]


@pytest.mark.parametrize(("hypothesis", "loss", "penalty"), STEPS)
def test_a_step_never_waits_for_the_device(hypothesis, loss, penalty, monkeypatch):
    """Like a graph's capture, the meta device refuses to show values or to mix with the CPU."""

    def step_on_meta(module, *arguments):
        meta, index = torch.device("meta"), module.rows.order(0)[0]
        module.to(meta).rows.place(meta, False, 0, 1)
        module._mixed, module._risks = False, torch.zeros_like(module.null)
        for descended in [*module.easier, module.loss]:
            module._objective(descended, module.rows.training_batch(index.to(meta))).backward()
        assert all(p.grad.is_meta for p in module.hypothesis.parameters())
        raise Stepped

    monkeypatch.setattr(fitting, "run", step_on_meta)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    rows = X.reshape(-1, 1, 2, 2) if hypothesis == "conv_resnet" else np.c_[X, np.arange(400) % 20]
    levels = [4] if hypothesis == "resnet" else None
    model = pr.ERM(hypothesis, loss, penalty and {penalty: 0.1}, solver="lightning")
    model.set_params(categorical=levels)
    for classes in (2, 3):
        with pytest.raises(Stepped):
            model.fit(rows, 1 + np.arange(400) % classes, np.linspace(1, 2, 400))


def test_a_step_that_cannot_be_captured_runs_as_it_is(monkeypatch):
    refusal = mock.MagicMock(**{"__enter__.side_effect": RuntimeError("not permitted")})
    cuda = mock.Mock(graph=lambda *_, **__: refusal, stream=nullcontext)
    monkeypatch.setattr(torch, "cuda", cuda)
    taken = []
    step = graphs.GraphedStep(lambda index: taken.append(int(index)), torch.device("cpu"))
    with pytest.warns(pr.FitWarning, match="not permitted"):
        for number in range(6):
            step(torch.tensor(number))
    assert taken == list(range(6))
