"""The solver that takes every objective: gradient descent in a Lightning ``Trainer``."""

from collections.abc import Sequence
from typing import Any

from predlearn.importing import import_quickly
from predlearn.objective import Objective
from predlearn.process import filters_kept
from predlearn.solving import Solved, Solver
from predlearn.training.settings import Settings


class Lightning(Settings, Solver):
    """Stochastic gradient descent in a Lightning ``Trainer``, for any trainable objective.

    Each step descends ``risk + penalty`` on a batch of rows. Ensemble members, folds and strengths
    train together, along a leading axis, and each gives the result that it would give alone.
    The result has no certificate. By default a fit writes no files, and leaves threads, random
    generators and logging as it found them.

    With both ``optimizer`` and ``lr`` given, the steps are that optimizer's, with torch's default
    arguments, on the stated objective over all rows. They are taken in the coordinates that
    ``standardize`` implies, from zero for a linear hypothesis, and at a constant rate unless
    ``schedule`` is given. Otherwise the solver rescales and adds whatever makes training fast.

    Parameters
    ----------
    epochs : int, default=None
        Passes over the rows. All of them run, and the best state on the validation rows is still
        restored. By default the hypothesis, the data and validation set the budget.
    batch_size : int, default=None
        Rows in each step, over all devices. By default from the hypothesis and the data.
    lr : float, default=None
        The peak of the learning rate's schedule. By default from the hypothesis and the batch size.
    optimizer : str, mapping or callable, default=None
        ``"adamw"``, ``"adam"``, ``"muon"``, ``"sgd"``, ``"rmsprop"`` or ``"lbfgs"``; one of them
        with torch's arguments, as in ``{"sgd": {"momentum": 0.9}}``; or a callable of
        ``(parameters, lr=lr)``. The default is Muon for ``conv_resnet`` and under the tabular
        recipe, and otherwise AdamW.
    schedule : str or callable, default=None
        ``"constant"``; a ``"linear"``, ``"cosine"`` or ``"cubic"`` fall from ``lr`` to 0; or a
        callable from the optimizer to a torch scheduler. That is stepped after every step, and a
        ``ReduceLROnPlateau`` after every epoch.
    callbacks : lightning.Callback or list of them, default=None
        They see every step, and can monitor ``train_loss``, ``val_loss``, and ``val_rmse`` or
        ``val_accuracy``.
    logger : Lightning logger or mapping, default=None
        Also ``{"csv": folder}``, or ``{"tensorboard": folder}``, which needs
        ``pip install tensorboard``.
    trainer : mapping, default=None
        Further arguments of ``lightning.Trainer``, such as ``gradient_clip_val`` (each member's
        gradient is clipped by its own norm), ``precision`` or ``devices``.
    validation : float, default=None
        The share of the rows, at most 0.5, on which the best state is picked, for any hypothesis
        that is not linear in its parameters. By default the recipe's. ``X_val`` takes its place.
    checkpoint : str or path, default=None
        A folder for checkpoints. A fit that was cut short resumes when it is run again.
    progress : bool, default=True
        Whether a terminal shows a progress bar once a fit has taken two seconds.
    stream : bool, default=None
        Whether the data stay on the host, from where each batch is copied to the GPU. By default
        they do if they would take more than half of its free memory.
    cuda_graphs : bool, default=True
        Whether a step on a GPU is replayed as one CUDA graph, where that is possible.

    Examples
    --------
    >>> import numpy as np
    >>> import predlearn as pr
    >>> X = np.linspace(-1, 1, 20).reshape(-1, 1)
    >>> solver = pr.solvers.Lightning(epochs=60, optimizer="adam")
    >>> model = pr.ERM(solver=solver).fit(X, 2 * X[:, 0] + 1)
    >>> model.result_.status, model.predict([[1.0]]).round(1).tolist()
    ('uncertified', [3.0])
    """

    name = "lightning"
    stacks = True

    @property
    def as_named(self) -> bool:
        return self.optimizer is not None and self.lr is not None

    def arguments(self) -> dict[str, Any]:
        # Run folders from before there was a schedule must still recognize their solver.
        return {n: v for n, v in super().arguments().items() if n != "schedule" or v is not None}

    def objection(self, objective: Objective) -> str | None:
        if not objective.loss.trainable:
            return f"{objective.loss} has no gradient to follow"
        return None

    def solve(self, objectives: Sequence[Objective], device: str) -> list[Solved]:
        # Lightning takes seconds to import, and adds warning filters as it does.
        with filters_kept():
            return import_quickly("predlearn.training.fitting").train(objectives, self, device)
