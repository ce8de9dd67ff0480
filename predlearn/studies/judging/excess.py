"""A study's excess risk, where a simulator drew its rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from predlearn import simulators
from predlearn.errors import InputError
from predlearn.studies.metrics import SMALLEST_PROBABILITY, Metric, Output, Truth
from predlearn.studies.planning.sample import Sample
from predlearn.studies.records import Plan


def known_truth(spec: Any, sample: Sample, pointwise: bool) -> dict[str, Any]:
    """The fields of a plan that hold the simulator, and each row's regression function."""
    if spec is None:
        return {}
    simulator = simulators.resolve(spec)
    name, described = type(simulator).__name__, simulators.FAMILY.describe(simulator)
    if described is None:
        raise InputError(
            f"A study takes only the built-in simulators. Use {name}'s own excess_risk(model)."
        )
    if sample.target_names or not pointwise:
        raise InputError(
            "Excess risk is for one target and one prediction for each row. Draw the rows with the "
            "simulator's sample, and compare the models without it."
        )
    if simulator.classifies != (sample.classes is not None):
        kind = "classification" if simulator.classifies else "regression"
        raise InputError(f"The simulator {name} is for {kind}, so the models need such a loss.")
    if sample.classes is not None and sample.classes.tolist() != [-1, 1]:
        raise InputError(f"{name} gives the labels -1 and 1, not {sample.classes.tolist()}.")
    regression = np.concatenate([simulator.regression_function(X) for X in sample.tables()])
    return {"simulator": described, "regression": regression}


class Excess:
    """Excess risk in the ``loss`` that stands for the metric of a plan that has a simulator."""

    def __init__(self, plan: Plan) -> None:
        self.simulator = simulators.resolve(plan.simulator)
        metric = next(iter(plan.metrics().values()))
        kinked = metric.name in ("absolute", "quantile")
        named = metric.loss if isinstance(metric.loss, str) else self.simulator.default_loss
        self.loss = plan.metric if kinked else named
        #: The loss without its arguments.
        self.loss_name = next(iter(self.loss)) if isinstance(self.loss, Mapping) else self.loss

    def metric(self) -> Metric:
        """The excess as a metric, for a ``Truth`` that has its regression function."""
        by_probability = self.loss == "logistic"

        def of_rows(truth: Truth, output: Output) -> np.ndarray:
            assert truth.regression is not None
            prediction = output.prediction
            if by_probability and output.probability is not None:
                prediction = output.probability.clip(SMALLEST_PROBABILITY)
            elif self.simulator.classifies:
                prediction = 2 * prediction - 1
            return self.simulator.excess(truth.regression, prediction, self.loss)

        return Metric("excess_risk", of_rows, needs_probabilities=by_probability)
