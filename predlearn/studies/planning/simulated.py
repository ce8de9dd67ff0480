"""What a study knows of the truth, where a simulator drew its rows."""

from typing import Any

import numpy as np

from predlearn.errors import InputError
from predlearn.studies.planning.sample import Sample


def known_truth(spec: Any, sample: Sample, pointwise: bool) -> dict[str, Any]:
    """The fields of a plan that hold the simulator, and each row's regression function."""
    if spec is None:
        return {}
    # They bring scipy.stats along, which is slow to import.
    from predlearn import simulators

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
