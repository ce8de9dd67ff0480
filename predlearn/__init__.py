"""Empirical risk minimization in PyTorch: any loss, hypothesis and penalty."""

from typing import TYPE_CHECKING, Any

from predlearn.importing import import_quickly

if TYPE_CHECKING:
    from predlearn import (
        datasets,
        differentiable,
        hypotheses,
        limits,
        losses,
        penalties,
        plots,
        selection,
        simulators,
        solvers,
    )
    from predlearn.comparison import compare
    from predlearn.curves import LearningCurve
    from predlearn.errors import DataWarning, DivergenceError, FitWarning, InputError
    from predlearn.estimator import ERM, OLS, load
    from predlearn.explaining import explain
    from predlearn.explanation import Explanation
    from predlearn.learning import learning_curve
    from predlearn.many import compare_many
    from predlearn.reading.images import read_images
    from predlearn.reading.tables import read_table
    from predlearn.studies.planning.grids import sweep, tune
    from predlearn.studies.planning.tasks import by_task
    from predlearn.study import Study, load_study
    from predlearn.suite import Suite, load_suite
    from predlearn.training.module import ERMModule

__version__ = "0.2.0"

__all__ = [
    "ERM",
    "OLS",
    "DataWarning",
    "DivergenceError",
    "ERMModule",
    "Explanation",
    "FitWarning",
    "InputError",
    "LearningCurve",
    "Study",
    "Suite",
    "by_task",
    "compare",
    "compare_many",
    "datasets",
    "differentiable",
    "explain",
    "hypotheses",
    "learning_curve",
    "limits",
    "load",
    "load_study",
    "load_suite",
    "losses",
    "penalties",
    "plots",
    "read_images",
    "read_table",
    "selection",
    "simulators",
    "solvers",
    "sweep",
    "tune",
]

# Names load on first use: torch and Lightning take seconds to import.
_HOMES = {
    "reading.images": ["read_images"],
    "reading.tables": ["read_table"],
    "errors": ["DataWarning", "DivergenceError", "FitWarning", "InputError"],
    "estimator": ["ERM", "OLS", "load"],
    "comparison": ["compare"],
    "studies.planning.grids": ["sweep", "tune"],
    "studies.planning.tasks": ["by_task"],
    "study": ["Study", "load_study"],
    "explaining": ["explain"],
    "explanation": ["Explanation"],
    "many": ["compare_many"],
    "suite": ["Suite", "load_suite"],
    "curves": ["LearningCurve"],
    "learning": ["learning_curve"],
    "training.module": ["ERMModule"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_quickly(f"predlearn.{module}"), name)
    if name in __all__:
        return import_quickly(f"predlearn.{name}")
    raise AttributeError(f"module 'predlearn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
