"""Telling whether a user's module computes what it did when its model was saved.

A file holds no code, so it holds made-up inputs and what the module gave for them. The probe in
``training.probing`` asks more, whether a new fit would come out the same, and so takes gradients.
"""

import json
from contextlib import suppress

import torch
from torch import Tensor, nn

from predlearn import hypotheses, losses, penalties
from predlearn.errors import InputError
from predlearn.hypotheses import Hypothesis
from predlearn.hypotheses.base import seeded
from predlearn.hypotheses.supplied import Supplied
from predlearn.linalg.sparse import Matrix, Sparse
from predlearn.losses import ClassLoss, Loss
from predlearn.losses.margin import Softmax
from predlearn.objective import function_terms
from predlearn.penalties import Batch, Sum
from predlearn.penalties.functions import made_up_predictor

_ROWS = 64
#: Entries of the made-up features, and the training rows that give their range.
_ENTRIES, _SAMPLE = 2**14, 1024
#: Far above the rounding of float32 on another machine, and far below any change of formula.
_TOLERANCE = 1e-4


def own_roles(hypothesis: Hypothesis, loss: Loss, penalty: Sum) -> list[str]:
    """Which of the three are the user's own code."""
    binary = loss.summand
    own = {
        "hypothesis": hypotheses.FAMILY.describe(hypothesis) is None,
        "loss": not isinstance(loss, Softmax) and losses.FAMILY.describe(binary) is None,
        "penalty": bool(own_terms(penalty)),
    }
    return [role for role, is_own in own.items() if is_own]


def made_up_inputs(roles: list[str], loss: Loss, x: Matrix, y: Tensor) -> dict[str, Tensor]:
    """Features, targets and scores on the scale of the training rows, as ``roles`` need them."""
    random, inputs = torch.Generator().manual_seed(0), {}
    if "hypothesis" in roles:
        x = x[:: 1 + len(x) // 16].dense() if isinstance(x, Sparse) else x
        inputs["x"] = _like(x, min(_ROWS, max(4, _ENTRIES // x[0].numel())), random)
    if "loss" in roles:
        target = _targets_like(loss, y, _ROWS, random)
        center, spread = loss.output_units(y, torch.full((len(y),), 1 / len(y)).double())
        steps = torch.randn(_ROWS, loss.outputs, generator=random, dtype=torch.float64)
        steps *= torch.logspace(-1, 1, _ROWS).unsqueeze(1)
        inputs |= {"y": target, "score": center + spread * steps.squeeze(1)}
    return inputs


def made_up_batch(penalty: Sum, loss: Loss, batch: Batch | None) -> dict[str, Tensor]:
    """Rows like those of ``batch``, if the user has a penalty of their own on the function."""
    if batch is None or not any(term.on_function for term in own_terms(penalty)):
        return {}
    random = torch.Generator().manual_seed(0)
    count = min(_ROWS, max(4, _ENTRIES // batch.x[0].numel()))
    parts = {
        "x": _like(batch.x, count, random).double(),
        "y": _targets_like(loss, batch.y, count, random),
        "scale": batch.scale,
        "units": loss.output_units(batch.y, batch.weight),
    }
    if batch.values is not None:
        parts["values"] = _like(batch.values, count, random)
        # Every level and both values of a 0/1 column appear, however rare they are.
        for place, name in enumerate(batch.names):
            if name in batch.levels or set(batch.values[:, place].unique().tolist()) == {0, 1}:
                turns = torch.randperm(count, generator=random)
                parts["values"][:, place] = turns % len(batch.levels.get(name, (0, 1)))
    text = json.dumps([batch.names, batch.levels]).encode()
    parts["columns"] = torch.tensor(list(text), dtype=torch.uint8)
    return {f"batch.{name}": tensor for name, tensor in parts.items()}


def own_terms(penalty: Sum) -> list[penalties.Penalty]:
    """The terms that are the user's own code."""
    return [term for term in penalty.terms() if penalties.FAMILY.describe(term) is None]


def _function_values(penalty: Sum, inputs: dict[str, Tensor]) -> list[Tensor]:
    """What the penalties on the function give for made-up predictors, on the made-up batch."""
    if "batch.x" not in inputs:
        return []
    x, y, scale, units = (inputs[f"batch.{name}"] for name in ("x", "y", "scale", "units"))
    names, levels = json.loads(bytes(inputs["batch.columns"].tolist()))
    weight = torch.linspace(1, 2, len(x), dtype=torch.float64)
    batch = Batch(x, y, weight, scale, names, levels, inputs.get("batch.values"))
    return [
        term(made_up_predictor(batch, units, seed), batch.take(torch.arange(len(x)))).detach()
        for term in function_terms(penalty)
        for seed in range(4)
    ]


def _targets_like(loss: Loss, y: Tensor, count: int, random: torch.Generator) -> Tensor:
    if not isinstance(loss, ClassLoss):
        return _like(y, count, random)
    indices = torch.arange(count * y[0].numel()).view(*y.shape[1:], count).movedim(-1, 0)
    return loss.targets(indices % loss.classes)


def _like(values: Tensor, count: int, random: torch.Generator) -> Tensor:
    """Rows drawn column by column, inside each one's range, and whole where it is whole."""
    rows = min(_SAMPLE, max(16, 2**22 // values[0].numel()))
    sample = values[:: 1 + len(values) // rows].double()
    mean, spread = sample.mean(0), 2 * sample.std(0, correction=0)
    low, high = (mean - spread).maximum(sample.amin(0)), (mean + spread).minimum(sample.amax(0))
    drawn = low + (high - low) * torch.rand(count, *mean.shape, generator=random, dtype=mean.dtype)
    return torch.where((sample == sample.round()).all(0), drawn.round(), drawn).to(values.dtype)


def outputs(
    inputs: dict[str, Tensor], hypothesis: Hypothesis, loss: Loss, penalty: Sum
) -> dict[str, Tensor]:
    """What each of the user's modules gives. One that fails on made-up inputs is left out."""

    def output(role: str) -> Tensor:
        if role == "hypothesis":
            return hypothesis.scores(inputs["x"])
        if role == "loss":
            score = inputs["score"]
            return torch.cat([loss(score, inputs["y"]), loss.inverse_link(score).flatten()])
        shape = hypothesis.penalized().shape
        weights = torch.arange(1, shape.numel() + 1, dtype=torch.float64).sin().view(shape)
        values = [penalty(size * weights) for size in (0.01, 0.3, 3.0, 100.0)]
        return torch.stack([*values, *_function_values(penalty, inputs)])

    found = {}
    for role in own_roles(hypothesis, loss, penalty):
        # The user's code may raise anything, and its model must still be saved.
        with suppress(Exception), seeded(0), torch.no_grad():
            found[role] = output(role).double()
    return found


def refuse_other_modules(
    stored: dict[str, Tensor], inputs: dict[str, Tensor], hypothesis: Hypothesis, loss: Loss,
    penalty: Sum,
) -> None:  # fmt: skip
    """Raise if a module does not give the ``stored`` outputs."""
    found = outputs(inputs, hypothesis, loss, penalty)
    parts: dict[str, nn.Module] = {"hypothesis": hypothesis, "loss": loss, "penalty": penalty}
    for role, expected in stored.items():
        # Such a loss lacks an argument that only a fit can set.
        if role == "loss" and loss.needs_residual_scale:
            continue
        if role not in found or not _agree(found[role], expected, parts[role]):
            raise InputError(
                f"This {role} computes something else than the one that the model was fitted "
                f"with. Supply the same {role}, with the same arguments and activations."
            )


def _agree(found: Tensor, expected: Tensor, module: nn.Module) -> bool:
    types = {p.dtype for p in module.parameters() if p.is_floating_point()}
    tolerance = max([_TOLERANCE, *(8 * torch.finfo(dtype).eps for dtype in types)])
    if isinstance(module, Supplied):
        # The offset is exact, and would swell what is allowed for rounding.
        found, expected = found - module.offset, expected - module.offset
    finite = expected[expected.isfinite()]
    if isinstance(module, Hypothesis) and len(finite):
        # Scores may lie far from 0, where their spread is what matters.
        rtol, atol = tolerance / 50, tolerance * float(finite.max() - finite.min())
    else:
        rtol, atol = tolerance, 1e-7 * float(finite.abs().median().nan_to_num())
    return found.shape == expected.shape and found.allclose(expected, rtol, atol, equal_nan=True)
