"""Penalties on the function, in a training step."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from predlearn.errors import InputError
from predlearn.hypotheses import FeatureMap, Hypothesis
from predlearn.hypotheses.networks import Network
from predlearn.penalties import Batch
from predlearn.penalties.functions import Predictor

#: Entries of the expanded columns' slopes that are held at a time.
_SLOPE_ENTRIES = 2**24


class FunctionTerms(nn.Module):
    """Maps the members' rows (k, n) of a ``Batch`` to the sums (k,) of these ``terms``."""

    lift: Tensor | None

    def __init__(
        self, terms: Sequence[Any], hypothesis: Hypothesis, lift: Tensor | None = None
    ) -> None:
        """``lift`` maps a design's parameters to those of a ``FeatureMap``, if they are trained."""
        super().__init__()
        self.terms, self.hypothesis = nn.ModuleList(terms), hypothesis
        self.register_buffer("lift", lift)

    def forward(
        self, rows: Batch, index: Tensor, score: Tensor, share: Tensor | float | None, stack: Any
    ) -> Tensor:
        """``score``, ``share`` and ``stack`` are as in ``training_objective``."""
        take, total = partial(rows.take, device=score.device), score.new_zeros(len(index))
        predictors = self.predictors(None if self.lift is None else stack.theta())
        # Without dropout, batch statistics or augmentation, the step's own scores serve again.
        reuse = isinstance(self.hypothesis, FeatureMap | Network)
        with _as_in_prediction(self.hypothesis):
            for term in self.terms:
                if term.by_row and len(index) > 1:
                    joined = _by_share(take(index.flatten()), len(index), share)
                    values = term(self._members_in_turn, joined)
                else:
                    each = []
                    for predictor, own, known in zip(predictors, index, score, strict=True):
                        batch = take(own)
                        if reuse:
                            predictor = partial(_unless_known, predictor, batch.x.clone(), known)
                        each.append(term(predictor, batch))
                    values = torch.stack(each)
                if score.requires_grad and not values.requires_grad and values.any():
                    raise InputError(
                        f"The penalty {type(term).__name__} has no gradient in the weights, so it "
                        "cannot act. Give torch.autograd.grad create_graph=True, and do not "
                        "detach or threshold the scores."
                    )
                total = total + (values * share if term.by_row and share is not None else values)
        return total

    def predictors(self, theta: Tensor | None) -> list[Predictor]:
        """The members; or a ``FeatureMap`` at the design's parameters ``theta``."""
        if theta is None or self.lift is None:
            return self.hypothesis.predictors()
        return [partial(torch.func.functional_call, self.hypothesis, {"theta": self.lift @ theta})]

    def _members_in_turn(self, x: Tensor) -> Tensor:
        """Each of k equal runs of the rows goes to its own member."""
        network: Any = self.hypothesis
        inputs = network.inputs(x).unflatten(0, (network.layers.members, -1))
        return network.layers(inputs).flatten(0, 1).squeeze(1)


def _by_share(batch: Batch, members: int, share: Tensor | float | None) -> Batch:
    """The members' rows, weighted so that each member's run counts as it would alone."""
    weight = batch.weight.view(members, -1)
    weight = (weight.T / weight.sum(1) * (1.0 if share is None else share)).T.flatten()
    return replace(batch, weight=weight / weight.sum().clamp_min(1e-300))


def _unless_known(predictor: Predictor, known: Tensor, score: Tensor, x: Tensor) -> Tensor:
    same = not x.requires_grad and x.dtype == known.dtype and torch.equal(x, known)
    return score.clone() if same else predictor(x)


@contextmanager
def _as_in_prediction(module: nn.Module) -> Iterator[None]:
    """Batch statistics would let one row's score depend on the others."""
    training = [part for part in module.modules() if part.training]
    module.eval()
    try:
        yield
    finally:
        for part in training:
            part.training = True


def gradient_gram(hypothesis: FeatureMap, rows: Batch) -> Tensor:
    """The matrix (m, m) whose quadratic form in ``theta[1:]`` is the ``gradient`` penalty."""
    scale = rows.scale.flatten()
    width, inputs = len(hypothesis.scale), len(scale)
    gram = torch.zeros(width, width, dtype=torch.float64)
    for index in torch.arange(len(rows.y)).split(max(1, _SLOPE_ENTRIES // (width * inputs))):
        slopes = _slopes(hypothesis.expand, rows.x[index].flatten(1).double().requires_grad_())
        slopes = slopes * (rows.weight[index].sqrt().outer(scale)).unsqueeze(2)
        gram += slopes.flatten(0, 1).T @ slopes.flatten(0, 1)
    return gram / hypothesis.scale.outer(hypothesis.scale)


def _slopes(expand: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Each row's Jacobian (n, d, m)."""
    z = expand(x)
    if not z.requires_grad:
        return x.new_zeros(*x.shape, z.shape[1])
    grad = partial(torch.autograd.grad, retain_graph=True, materialize_grads=True)
    try:
        # Differentiating the backward pass takes a pass for each input, not for each column.
        cotangent = torch.zeros_like(z, requires_grad=True)
        [pulled] = grad(z, x, cotangent, create_graph=True)
        return torch.stack([grad(own.sum(), cotangent)[0] for own in pulled.unbind(1)], dim=1)
    except RuntimeError:
        return torch.stack([grad(own.sum(), x)[0] for own in z.unbind(1)], dim=2)
