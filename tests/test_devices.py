"""What ``device="auto"`` chooses, and what the stand-in for a GPU refuses."""

from unittest import mock

import numpy as np
import pytest
import torch
from stand_in_gpu import stand_in_gpu

import predlearn as pr
from predlearn import devices
from predlearn.devices import choose_device

GB = 2**30
X = np.random.default_rng(0).normal(size=(40, 3))


@pytest.fixture
def gpu(monkeypatch):
    """A mock of ``torch.cuda`` with 8 GB free; ``kernel`` stands for the trial."""
    cuda = mock.Mock()
    cuda.mem_get_info.return_value = 8 * GB, 16 * GB
    cuda.memory_reserved.return_value = cuda.memory_allocated.return_value = 0
    cuda.current_device.return_value, cuda.device_count.return_value = 0, 2
    cuda.kernel.return_value = torch.ones(2)
    seen = mock.Mock(cuda=cuda, device=torch.device, ones=cuda.kernel)
    monkeypatch.setattr(devices, "torch", seen)
    devices._runs_kernels.cache_clear()
    yield cuda
    devices._runs_kernels.cache_clear()


def auto(**options):
    return choose_device("auto", **options).type


def test_each_gpu_gets_one_trial(gpu):
    assert [auto(), auto()] == ["cuda", "cuda"]
    assert gpu.kernel.call_count == 1
    gpu.current_device.return_value = 1
    gpu.kernel.side_effect = RuntimeError("no kernel image is available")
    assert [auto(), auto()] == ["cpu", "cpu"]
    assert gpu.kernel.call_count == 2


def test_free_memory_is_read_at_each_choice(gpu):
    assert [auto(nbytes=7 * GB), auto(nbytes=8 * GB)] == ["cuda", "cpu"]
    gpu.mem_get_info.return_value = GB // 10, 16 * GB
    assert auto() == "cpu"
    gpu.memory_reserved.return_value, gpu.memory_allocated.return_value = 9 * GB, GB
    assert [auto(nbytes=7 * GB), auto(nbytes=8 * GB)] == ["cuda", "cpu"]


def test_a_gpu_that_cannot_start_is_tried_again(gpu):
    gpu.mem_get_info.side_effect = [RuntimeError("out of memory"), (8 * GB, 16 * GB)]
    assert [auto(), auto()] == ["cpu", "cuda"]


def test_without_a_gpu_auto_is_the_cpu(gpu):
    gpu.is_available.return_value = False
    assert auto() == "cpu"
    assert gpu.mock_calls == [mock.call.is_available()]


def test_a_named_device_is_taken_without_a_trial(gpu):
    assert choose_device("cuda:1", False, 99 * GB) == torch.device("cuda:1")
    assert choose_device("cpu") == torch.device("cpu")
    gpu.kernel.assert_not_called()
    for name, message in [("cuda:2", "sees 2"), ("mps", "must be"), ("cuda:x", "must be")]:
        with pytest.raises(pr.InputError, match=message):
            choose_device(name)


@pytest.mark.parametrize("hypothesis", ["linear", "kernel", "resnet"])
def test_a_tiny_fit_asks_nothing_of_cuda(gpu, hypothesis):
    solver = {"lightning": {"epochs": 1}} if hypothesis == "resnet" else "auto"
    pr.ERM(hypothesis, penalty={"ridge": 0.1}, solver=solver).fit(X, X[:, 0])
    assert gpu.mock_calls == []


@pytest.mark.cuda
def test_auto_takes_a_gpu_that_works():
    assert auto() == "cuda"


@pytest.mark.skipif(torch.cuda.is_available(), reason="the stand-in is for machines without a GPU")
def test_the_stand_in_refuses_what_cuda_does_and_leaves_no_trace():
    before = dict(vars(torch.cuda))
    with stand_in_gpu():
        moved = torch.ones(3).cuda()
        with pytest.raises(RuntimeError, match="same device"):
            moved + torch.ones(3)
        with pytest.raises(TypeError, match="numpy"):
            moved.numpy()
        graph = torch.cuda.CUDAGraph()
        with pytest.raises(RuntimeError, match="capturing"), torch.cuda.graph(graph):
            moved.sum().item()
    assert {name: getattr(torch.cuda, name) for name in before} == before
    assert not moved.is_cuda
    assert auto() == "cpu"
