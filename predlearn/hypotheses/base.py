"""What every hypothesis offers to objectives, solvers and storage."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from predlearn.components import Component
from predlearn.data.encoding import Coding
from predlearn.data.features import Feature, Features
from predlearn.errors import InputError, is_shortage
from predlearn.hypotheses.parameters import mark_normalizations, weights_in
from predlearn.losses import Loss
from predlearn.penalties import Batch, Layout, Penalty
from predlearn.penalties.functions import Predictor
from predlearn.process import in_turn


@dataclass(frozen=True)
class Task:
    """What a hypothesis is built for.

    Parameters
    ----------
    loss : Loss
        The loss. Its ``outputs`` is the number of scores for each row.
    y : Tensor
        The training targets (n,) or (n, t), as the loss takes them.
    weight : Tensor
        The row weights (n,), which sum to 1.
    penalized : bool, default=False
        Whether there is a penalty.
    seed : int, default=0
        The seed for whatever the hypothesis draws at random.
    isotropic : bool, default=True
        Whether the penalty is the same in every orthonormal basis of the weights.
    as_named : bool, default=False
        Whether the user named the optimizer and its rate, so that scores must not be rescaled.
    batch : Batch, optional
        All training rows, if a penalty is to be measured on the function.

    Examples
    --------
    >>> import torch
    >>> import predlearn as pr
    >>> y, weight = torch.tensor([1.0, 5.0]), torch.tensor([0.5, 0.5])
    >>> pr.hypotheses.Task(pr.losses.Squared(), y, weight).units.tolist()
    [[3.0], [2.0]]
    """

    loss: Loss
    y: Tensor
    weight: Tensor
    penalized: bool = False
    seed: int = 0
    #: Whether the penalty is the same in every orthonormal basis of the weights.
    isotropic: bool = True
    as_named: bool = False
    batch: Batch | None = None

    @cached_property
    def units(self) -> Tensor:
        """For each output (2, outputs), a typical score and the typical distance from it.

        Where training runs as named, they are 0 and 1.
        """
        if self.as_named:
            return torch.tensor([[0.0], [1.0]], dtype=torch.float64).repeat(1, self.loss.outputs)
        return self.loss.output_units(self.y, self.weight)

    @property
    def constant(self) -> Tensor:
        """The typical score for every row, (n,) or (n, outputs)."""
        return self.units[0].expand(len(self.y), -1).squeeze(1)


class Hypothesis(Component, nn.Module):
    """The base of all hypotheses: ``forward(x)`` maps features (n, d) to scores.

    Features are in the user's units, and scores have the shape (n,) or (n, outputs). A plain
    ``nn.Module`` serves as a hypothesis too, and one that is linear in its parameters should
    subclass ``FeatureMap``.

    **A subclass must write** ``forward``, and ``allocate`` to create its layers. **It may write**
    ``build``, to learn from the training rows. Whatever it learns must be a parameter, a buffer or
    one of its constructor's arguments: those are what a saved model holds.

    Attributes
    ----------
    default_penalty : str or None, default=None
        The penalty that ``penalty="auto"`` stands for.
    converts_input : bool, default=False
        Whether ``forward`` converts its input itself. Otherwise the input gets the parameters'
        dtype.
    takes_sparse : bool, default=False
        Whether ``features.x``, and the rows that ``forward`` gets, may be a ``Sparse``.

    Examples
    --------
    >>> import torch
    >>> import predlearn as pr
    >>> class Positive(pr.hypotheses.Hypothesis):
    ...     def allocate(self, columns, outputs):
    ...         self.layer = torch.nn.Linear(len(columns), outputs)
    ...
    ...     def forward(self, x):
    ...         return self.layer(x).exp().squeeze(1)
    >>> features = pr.hypotheses.Features.of(torch.eye(3))
    >>> task = pr.hypotheses.Task(pr.losses.Squared(), torch.ones(3).double(), features.weight)
    >>> hypothesis = Positive()
    >>> hypothesis.start(features, task)
    >>> hypothesis.scores(features.x).shape
    torch.Size([3])
    """

    #: The penalty that ``penalty="auto"`` stands for.
    default_penalty: str | None = None
    #: Whether scores are ``expand(x) @ theta``, so that the exact solvers apply.
    linear_in_parameters = False
    #: Whether its parameters are coefficients of named terms, which mean something to a user.
    has_coefficients = False
    #: Whether ``forward`` converts its input itself; otherwise that gets the parameters' dtype.
    converts_input = False
    #: Whether ``features.x``, and the rows that ``scores`` gets, may be a ``Sparse``.
    takes_sparse: bool = False
    #: Whether a NaN or an infinity in a row always shows in its scores, which spares a check.
    propagates_nan: bool = False
    #: Whether it is held as coefficients of training rows, so that ``theta`` is computed on demand.
    in_dual_form: bool = False
    #: How the names of the tensors begin whose shapes the user chose, and no data can change.
    fixed_shapes: tuple[str, ...] = ()
    #: How the names of the tensors begin that a stored one may lack, and that then stay empty.
    optional_tensors: tuple[str, ...] = ()
    _notes: Sequence[str] = ()

    def __init__(self) -> None:
        super().__init__()
        if not (self.converts_input or self.linear_in_parameters):
            self.register_forward_pre_hook(_in_own_dtype)

    def coding(self, penalized: bool) -> Coding:
        """How categorical columns reach ``forward``.

        Parameters
        ----------
        penalized : bool
            Whether the fit has a penalty.

        Returns
        -------
        {"full", "reference", "marked", "codes"}
            A dummy for each level; for each but the first; for each, with a reference level that
            the user chose marked as such; or one column of level numbers.
        """
        return "full"

    def allocate(self, columns: list[Feature], outputs: int) -> None:
        """Create the layers from the arguments alone. Loading then replaces their tensors.

        Parameters
        ----------
        columns : list of Feature
            The d encoded columns.
        outputs : int
            The number of scores for each row.
        """

    def build(self, features: Features, task: Task) -> None:
        """Learn sizes and scales from the training rows, and set the starting parameters.

        By default it only calls ``allocate``. ``start`` has seeded torch's generator.

        Parameters
        ----------
        features : Features
            The encoded training rows.
        task : Task
            The loss and the targets.
        """
        self.allocate(features.columns, task.loss.outputs)

    def start(self, features: Features, task: Task) -> None:
        """For fits: ``build`` from the task's seed, and refuse what cannot be trained.

        Parameters
        ----------
        features : Features
            The encoded training rows.
        task : Task
            The loss and the targets.
        """
        with seeded(task.seed):
            self.build(features, task)
            if not (self.converts_input or self.linear_in_parameters):
                self._check_shape(features.x[:2], task.loss.outputs)
                mark_normalizations(self, lambda: self.scores(features.x[:32]))
                self.train()
        if task.penalized and not self.linear_in_parameters and not self.penalized().numel():
            raise InputError(
                "The penalty has nothing to act on: the hypothesis has no trainable parameters "
                "but biases and the scales of normalizations. Use penalty=None."
            )

    def _check_shape(self, x: Tensor, outputs: int) -> None:
        name, expected = type(self).__name__, (len(x), outputs)[: 1 + (outputs > 1)]
        if (shape := tuple(self._trial_scores(x, name).shape)) != expected:
            raise InputError(f"{name} must give scores of shape {expected}, but gave {shape}.")

    def _trial_scores(self, x: Tensor, name: str, advice: str = "") -> Tensor:
        """The first scores of the user's module ``name``, which also size its lazy layers."""
        if not any(parameter.requires_grad for parameter in self.parameters()):
            raise InputError(f"{name} has no parameters to train.")
        try:
            return self.eval().scores(x)
        except RuntimeError as error:
            if is_shortage(error):
                raise
            raise InputError(
                f"{name} failed on encoded features of shape {tuple(x.shape)}: {error}{advice}"
            ) from error

    def penalized(self) -> Tensor:
        """The weights that penalties act on: all but biases and the scales of normalizations.

        Returns
        -------
        Tensor
            (m,) or (m, outputs).
        """
        weights = [weight.flatten() for weight in weights_in(self)]
        return torch.cat(weights) if weights else torch.zeros(0)

    def penalty_value(self, penalty: Penalty) -> Tensor:
        """What a penalty on the weights adds to the objective.

        Parameters
        ----------
        penalty : Penalty
            A penalty that is bound to ``layout()``.

        Returns
        -------
        Tensor
            One number.
        """
        return penalty(self.penalized().double())

    def predictors(self) -> list[Predictor]:
        """What a penalty on the function acts on.

        Returns
        -------
        list of callable
            Each member of an ensemble, or else the hypothesis itself, from features to scores.
        """
        return [self]

    def layout(self) -> Layout:
        """How ``penalized()`` is arranged.

        Returns
        -------
        Layout
            By default an empty one, which ties no weight to a column.
        """
        return Layout()

    def notes(self) -> list[str]:
        """What a fit should state about this hypothesis, such as an approximation.

        Returns
        -------
        list of str
            Sentences for ``result_.notes``.
        """
        return list(self._notes)

    def _note(self, text: str) -> None:
        self._notes = [*self._notes, text]

    def scores(self, x: Any) -> Tensor:
        """``forward`` without gradients, in blocks of bounded memory.

        Parameters
        ----------
        x : Tensor
            Encoded features (n, d), in the user's units.

        Returns
        -------
        Tensor
            Scores (n,) or (n, outputs), in float64.
        """
        with torch.no_grad():
            width = x.shape[1:].numel() if isinstance(x, Tensor) else 1
            size = max(1, min(4096, 2**21 // max(1, width)))
            if len(x) <= size:
                # A user's scores may be a view of the rows, or of a parameter.
                return self(x).to(torch.float64, copy=True)
            return torch.cat([self(block).double() for block in x.split(size)])


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator for code that takes no other, and restore it afterwards."""
    with in_turn(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def _in_own_dtype(module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    dtypes = [parameter.dtype for parameter in module.parameters()]
    return tuple(x.to(dtypes[0]) if dtypes else x for x in inputs)
