"""A study's excess risk, where a simulator drew its rows."""

from collections.abc import Mapping

import numpy as np

from predlearn.studies.metrics import SMALLEST_PROBABILITY, Metric, Output, Truth
from predlearn.studies.records import Plan


class Excess:
    """Excess risk in the ``loss`` that stands for the metric of a plan that has a simulator."""

    def __init__(self, plan: Plan) -> None:
        # It loads torch, which other stored studies do without.
        from predlearn import simulators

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
