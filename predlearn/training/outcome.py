"""What came of training one job, or several in turn."""

from dataclasses import dataclass, field

import torch

from predlearn.data.splits import Split
from predlearn.hypotheses import Hypothesis
from predlearn.training.jobs import Job
from predlearn.training.tracking import Tracker


@dataclass(frozen=True)
class Outcome:
    """The trained ``hypothesis`` of a ``job``, with each of its members' rows."""

    job: Job
    hypothesis: Hypothesis
    splits: list[Split]
    status: str
    steps: int
    seconds: float
    history: dict[str, list[float]]
    #: For each epoch, the mean of the validation risks that picked the best state.
    risks: list[float]
    chosen: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, job: Job, tracker: Tracker, members: slice, seconds: float) -> "Outcome":
        """The outcome of the job that had these ``members`` of the tracker's stack."""
        plan, counted = job.plan, tracker.epochs[members]
        epochs = int(counted.max())
        # A member that finished early stays at its last value, whatever it did afterwards.
        rows = torch.arange(epochs).unsqueeze(1).minimum(counted - 1)

        def mean(curve: torch.Tensor) -> list[float]:
            return curve[:, members].gather(0, rows).mean(1).tolist()

        history = {"step": [float(plan.steps * (epoch + 1)) for epoch in range(epochs)]}
        history["train"] = mean(tracker.train_curve)
        if plan.validates:
            history["validation"] = mean(tracker.validation_curve)
        status = "early_stopped" if job.status == "budget" and epochs < plan.epochs else job.status
        if tracker.diverged[members].any():
            status = "diverged"
        steps, risks = epochs * plan.steps, mean(tracker.deciding_curve)
        return cls(job, job.finish(), job.splits, status, steps, seconds, history, risks)
