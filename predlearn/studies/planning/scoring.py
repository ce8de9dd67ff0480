"""How a study's models are scored: what they predict, and the metric that decides."""

from dataclasses import dataclass, replace
from typing import Any

from predlearn import losses
from predlearn.errors import InputError
from predlearn.fingerprint import digest
from predlearn.losses import Loss
from predlearn.studies import metrics
from predlearn.studies.loss_outputs import output_names, predicts_sd
from predlearn.studies.metrics import DEVIANCE, SCALED, SHARED_LOSS, Metric, Output, Truth
from predlearn.studies.planning.contenders import Contender
from predlearn.studies.planning.own_metric import OwnMetric, is_own, own_metric
from predlearn.studies.planning.sample import Sample


@dataclass(frozen=True)
class Scoring:
    """The ``metric`` that decides, as a name or a described loss, and what it is applied to."""

    metric: Any
    classify: bool
    several: bool = False
    #: The columns of a prediction, unless there is one for each target.
    output_names: list[str] | None = None
    #: The user's code, where ``metric`` only describes it.
    own: OwnMetric | None = None

    def metrics(self) -> dict[str, Metric]:
        """The metrics by name, first the one that decides."""
        found = metrics.metrics_for(self.classify, self.metric, self.several, not self.output_names)
        if self.own is not None:
            way: Any = {"of_rows" if self.own.by_rows else "of_all": self.own}
            found[self.own.name] = replace(found[self.own.name], **way)
        return found

    def with_losses(self, truth: Truth, output: Output) -> Output:
        """``output`` with each row's value of the user's metric, to be judged without its code."""
        if self.own is None or not self.own.by_rows:
            return output
        return replace(output, loss=self.own(truth, output))

    def check_splits(self, count: int) -> None:
        """Refuse a metric whose differences could not be tested on so many splits."""
        if self.own is not None and not self.own.by_rows and count < 2:
            raise InputError(
                f"The metric {self.own.name} gives one number for a test set, so testing it takes "
                "several splits. Use folds or repeats, or a function with a value for each row."
            )

    @property
    def deciding(self) -> Metric:
        """The metric that ranks, tunes and tests."""
        return next(iter(self.metrics().values()))

    def aim(self, models: list[Contender]) -> Loss | None:
        """The loss that the deciding metric was made from, if any."""
        if self.own is not None:
            return self.own.loss
        if self.metric == SHARED_LOSS:
            return _shared_loss(models)
        name, arguments = metrics.name_and_arguments(self.metric)
        name = name.removeprefix(SCALED).removesuffix(DEVIANCE)
        name = "absolute" if name == "mae" else losses.FAMILY.aliases.get(name, name)
        return losses.resolve({name: arguments}) if name in losses.FAMILY.members else None


def class_metric(metric: Any, models: list[Contender]) -> Any:
    """``metric``, or else the default for classifiers, if it can serve all ``models``."""
    without = [c.name for c in models for m in c.candidates if not hasattr(m, "predict_proba")]
    if metric is None:
        return "error" if without else "log_loss"
    if is_own(metric):
        return metric
    metric = losses.FAMILY.describe(metric) or metric
    deciding = Scoring(metric, classify=True).deciding
    if deciding.needs_probabilities and without:
        raise InputError(
            f"{deciding.name} needs probabilities, and the model {without[0]!r} gives none. "
            "Compare on 'error' or 'auroc'."
        )
    return metric


def choose_scoring(metric: Any, models: list[Contender], sample: Sample) -> Scoring:
    """The scoring by ``metric``, or else by the default, if it can serve all ``models``."""
    several = sample.target_names is not None
    if is_own(metric):
        classify = sample.classes is not None
        names = None if classify else _shared_outputs(models, sample)
        own = own_metric(metric, sample, names, [(c.name, m) for c in models for m in c.candidates])
        return Scoring(own.described(), classify, several, names, own)
    if sample.classes is not None:
        return Scoring(class_metric(metric, models), True, several)
    names = _shared_outputs(models, sample)
    default = _regression_default(_shared_loss(models), several)
    metric = default if metric is None else losses.FAMILY.describe(metric) or metric
    scoring = Scoring(metric, False, several, names)
    deciding = scoring.deciding
    if metric == SHARED_LOSS != default:
        raise InputError(
            f"The metric {SHARED_LOSS!r} is for models that all have one loss of your own with "
            f"several outputs. Compare these on {default!r}."
        )
    aim = scoring.aim(models)
    if aim is not None and predicts_sd(aim):
        for model in models:
            if not all(loss and predicts_sd(loss) for loss in model.losses()):
                raise InputError(
                    f"{deciding.name} needs a standard deviation for each row, and the model "
                    f"{model.name!r} gives none. Give it the loss 'gaussian', or compare on 'rmse'."
                )
    elif (wanted := None if aim is None else output_names(aim, _count(sample, aim))) != names:
        raise InputError(
            f"The metric {deciding.name} needs {_listed(wanted)}, but the models give "
            f"{_listed(names)}. Without a metric, they are compared on {default!r}."
        )
    return scoring


def _count(sample: Sample, aim: Loss) -> int:
    """For how many targets ``aim`` predicts at once. A built-in loss takes one at a time."""
    return 1 if losses.FAMILY.describe(aim) else sample.target[0].size


def _regression_default(shared: Loss | None, several: bool) -> Any:
    """The loss that all models share where rmse would mislead, or else rmse."""
    prefix, described = SCALED * several, losses.FAMILY.describe(shared)
    if shared is not None and described is None and shared.outputs > 1:
        return SHARED_LOSS
    [(name, arguments)] = (described or {"": {}}).items()
    if name + DEVIANCE in metrics.loss_metrics():
        name += DEVIANCE
    elif name not in ("quantile", "gaussian"):
        name, arguments = "rmse", {}
    return {prefix + name: arguments} if arguments else prefix + name


def _shared_loss(models: list[Contender]) -> Loss | None:
    first, *rest = (loss for model in models for loss in model.losses())
    # Only a user's loss with several outputs is looked into, which takes longer.
    identify = digest if first and first.outputs > 1 else losses.FAMILY.describe
    return first if all(identify(other) == identify(first) for other in rest) else None


def _shared_outputs(models: list[Contender], sample: Sample) -> list[str] | None:
    """What every model predicts. Those that predict different things are refused."""
    count = sample.target[0].size
    (first, own, names), *rest = (
        (model.name, loss, None if loss is None else output_names(loss, count))
        for model in models
        for loss in model.losses()
    )
    for other, loss, theirs in rest:
        if theirs != names or (names and digest(loss) != digest(own)):
            gives = "those of another loss" if theirs == names else _listed(theirs)
            raise InputError(
                f"Model {first!r} gives {_listed(names)}, but {other!r} gives {gives}, so they "
                "cannot be compared. Give all the same loss, or make a study for each."
            )
    return names


def _listed(names: list[str] | None) -> str:
    return "one prediction for each target" if names is None else f"the outputs {', '.join(names)}"
