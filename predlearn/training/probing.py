"""What a user's components compute on made-up input, whatever they read to do so."""

import copy
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from predlearn.hypotheses.base import Task, seeded
from predlearn.objective import Objective
from predlearn.penalties.functions import made_up_predictor
from predlearn.process import heard, interruptible
from predlearn.training.jobs import is_built_in

PROBE_ROWS = 256
_SCHEDULED_STEPS = 1000
#: Made-up scores and weights have these sizes, so that a threshold at any of them shows.
_SIZES = (0.01, 0.1, 1.0, 10.0, 100.0)
#: Wide enough for float32 on another processor.
_TOLERANCE = 1e-6
#: No sum below is negative.
_FAILED = [-1.0]


def needs_probe(hypothesis: nn.Module, loss: nn.Module, penalty: nn.Module, *others: Any) -> bool:
    """Whether any of these is not built in. The ``others`` are an optimizer and a schedule."""
    return any(map(callable, others)) or not all(map(is_built_in, (hypothesis, loss, penalty)))


def probe(
    build: Callable[[], Objective], optimizer: Any = None, generators: Iterable[Any] = (),
    schedule: Any = None,
) -> list[float]:  # fmt: skip
    """Sums of the values and gradients of the components that are not built in.

    ``build`` makes an objective that may be spoiled. Meanwhile the user's random ``generators``
    and the global ones are held at a fixed state.
    """
    with interruptible(), heard(), seeded(0), _fixed(generators), torch.inference_mode(False):
        try:
            trials = list(_trials(build(), optimizer, schedule))
        except Exception:
            return _FAILED
        return [number for trial in trials for number in _sums(*trial)]


def alike(one: Sequence[float], other: Sequence[float]) -> bool:
    """Whether two probes differ by rounding at most."""
    return len(one) == len(other) and bool(np.allclose(one, other, rtol=_TOLERANCE, atol=0))


def _trials(objective: Objective, optimizer: Any, schedule: Any) -> Iterator[tuple[Any, ...]]:
    """Functions, each with its arguments."""
    hypothesis, y = objective.hypothesis, objective.y[:PROBE_ROWS]
    if not is_built_in(hypothesis):
        for parameter in hypothesis.parameters():
            # A layer that starts at zero would hide all before it.
            if parameter.requires_grad:
                parameter.data = parameter.data + 0.1 * torch.randn_like(parameter)
        for training in (False, True):
            yield _scores, hypothesis, objective.features.x[:PROBE_ROWS], training
    if not is_built_in(objective.loss):
        loss, (center, scale) = copy.deepcopy(objective.loss), objective.task.units
        noise = torch.randn(len(y), loss.outputs, dtype=torch.float64).squeeze(1)
        for size in _SIZES:
            yield _with_slope, loss, center + size * scale * noise, y
            if noise.shape == y.shape:
                yield _with_slope, loss, y + size * noise, y
    for term in objective.penalty.terms():
        if is_built_in(term):
            continue
        if term.on_function:
            yield from ((_on_function, term.at(1.0), objective.task, size) for size in _SIZES)
        else:
            weights = torch.randn(hypothesis.penalized().shape, dtype=torch.float64)
            penalty = copy.deepcopy(term.at(1.0))
            yield from ((_with_slope, penalty, size * weights) for size in _SIZES)
    if callable(optimizer):
        yield _descend, optimizer
    if callable(schedule):
        yield _rates, schedule


def _scores(hypothesis: nn.Module, x: Tensor, training: bool) -> list[Tensor]:
    score = hypothesis.train(training)(x)
    trained = [parameter for parameter in hypothesis.parameters() if parameter.requires_grad]
    slopes = torch.autograd.grad(score, trained, torch.randn_like(score), materialize_grads=True)
    return [score, torch.cat([slope.to_dense().flatten() for slope in slopes])]


def _with_slope(function: nn.Module, point: Tensor, *others: Tensor) -> list[Tensor]:
    value = function(point.requires_grad_(), *others)
    return [value, *(torch.autograd.grad(value.sum(), point) if value.requires_grad else [])]


def _on_function(term: nn.Module, task: Task, size: float) -> list[Tensor]:
    assert task.batch is not None
    batch = task.batch.take(torch.arange(min(len(task.y), PROBE_ROWS)))
    units = (task.units * torch.tensor([[1.0], [size]])).requires_grad_()
    value = term(made_up_predictor(batch, units), batch)
    return [value, *torch.autograd.grad(value, units, materialize_grads=True)]


def _rates(schedule: Callable[..., Any]) -> list[Tensor]:
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1, momentum=0.9)
    scheduler, rates = schedule(optimizer), []
    # A scheduler may refuse to go beyond its last step.
    with suppress(ValueError):
        for _ in range(_SCHEDULED_STEPS):
            rates.append(float(optimizer.param_groups[0]["lr"]))
            optimizer.step()
            scheduler.step(*[1.0] * isinstance(scheduler, ReduceLROnPlateau))
    return [torch.tensor(rates, dtype=torch.float64)]


def _descend(make_optimizer: Callable[..., Any]) -> list[Tensor]:
    weights = nn.Parameter(torch.randn(4, 4))
    optimizer = make_optimizer([weights], lr=0.1)

    def closure() -> Tensor:
        weights.grad = weights.detach() ** 3
        return weights.detach().pow(4).sum() / 4

    for _ in range(3):
        optimizer.step(closure)
    return [weights]


def _sums(function: Callable[..., list[Tensor]], *arguments: Any) -> list[float]:
    """Each sign is summed apart, so that nothing cancels and rounding stays relative."""
    try:
        with torch.enable_grad():
            results = [result.detach().double().flatten() for result in function(*arguments)]
    except Exception:
        return _FAILED
    sums = []
    for values in results:
        shares = torch.linspace(0.5, 1, len(values), dtype=torch.float64) / len(values)
        finite = values.nan_to_num(0, 0, 0)
        sums += [float(shares @ (sign * finite).clamp_min(0)) for sign in (1, -1)]
    return sums


@contextmanager
def _fixed(generators: Iterable[Any]) -> Iterator[None]:
    with ExitStack() as undo:
        # The modules stand for their global generators.
        for generator in (random, np.random, *generators):
            if isinstance(generator, np.random.Generator):
                bits = generator.bit_generator
                undo.callback(setattr, bits, "state", bits.state)
                bits.state = type(bits)(0).state
            elif hasattr(generator, "getstate"):
                undo.callback(generator.setstate, generator.getstate())
                generator.seed(0)
            else:
                undo.callback(generator.set_state, generator.get_state())
                getattr(generator, "manual_seed", generator.seed)(0)
        yield
