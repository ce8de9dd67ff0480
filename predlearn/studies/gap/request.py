"""What a study is asked to explain, checked before any fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from predlearn import hypotheses
from predlearn.errors import InputError, check_choice
from predlearn.estimator import ERM
from predlearn.selection import terms
from predlearn.studies.planning.config import check_explain
from predlearn.studies.planning.contenders import Contender
from predlearn.studies.planning.sample import Sample
from predlearn.studies.planning.scoring import Scoring


@dataclass(frozen=True)
class Request:
    """The gap between ``model`` and ``against``, to be closed by adding ``terms`` to ``linear``."""

    model: str
    against: str
    terms: int
    linear: ERM


def checked_request(
    explain: Any, contenders: Sequence[Contender], sample: Sample, scoring: Scoring, seed: int
) -> Request:
    """The request that ``explain`` makes of ``contenders``, which do not include the baseline."""
    explain, named = check_explain(explain), {each.name: each for each in contenders}
    model = check_choice("model in explain:", explain["model"], named)
    if (against := explain.get("against")) is None:
        found = [name for name, each in named.items() if name != model and _is_linear(each)]
        if len(found) != 1:
            raise InputError(
                f"explain needs 'against', the simpler model: beside {model!r}, the study has "
                f"{len(found)} linear models."
            )
        [against] = found
    if check_choice("model in explain:", against, named) == model:
        raise InputError(f"explain needs two models, not {model!r} twice.")
    simple = named[against]
    if simple.ours:
        linear = terms.linear_like(simple.candidates[0])
    else:
        linear = linear_for(named[model], sample, scoring, seed)
    if reason := _objection(linear, sample):
        raise InputError(
            f"The gap between {against!r} and {model!r} cannot be explained: {reason}. Compare "
            "them without explain."
        )
    return Request(model, against, explain["terms"], linear)


def linear_for(model: Contender, sample: Sample, scoring: Scoring, seed: int) -> ERM:
    """The linear model under the loss of ``model``, or failing that under the task's own."""
    if model.ours and _objection(like := terms.linear_like(model.candidates[0]), sample) is None:
        return like
    loss: Any = "logistic" if scoring.classify else "squared"
    if scoring.deciding.support is not None:
        # A deviance is infinite where least squares predicts a negative mean.
        loss = scoring.aim([model])
    categorical = model.candidates[0].categorical if model.ours else None
    return ERM(loss=loss, categorical=categorical, random_state=seed)


def _objection(linear: ERM, sample: Sample) -> str | None:
    train = sample if sample.test_X is None else sample.take(np.arange(len(sample.X)))
    return terms.objection(linear, train.X, train.labels())


def _is_linear(contender: Contender) -> bool:
    return contender.ours and all(
        "linear" in (hypotheses.FAMILY.describe(model.settings().hypothesis) or {})
        for model in contender.candidates
    )
