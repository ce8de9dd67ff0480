"""``predlearn list``. The components need torch, so their names are kept in a generated file."""

from collections.abc import Iterator
from pathlib import Path

import predlearn
from predlearn.studies.planning.config import MODEL_KEYS

LISTING = Path(__file__).with_name("listing.txt")


def list_components() -> None:
    """Show the names that a config may use, with their arguments."""
    print(LISTING.read_text("utf-8"), end="")


def write_listing() -> None:
    """Write the file anew, after a component or its arguments have changed."""
    LISTING.write_text("".join(f"{line}\n" for line in current_lines()), "utf-8")


def current_lines() -> Iterator[str]:
    """What the file must hold, from the components themselves."""
    from predlearn.components import signature_of
    from predlearn.studies import metrics

    for kind in ("losses", "hypotheses", "penalties", "solvers", "simulators"):
        yield kind.capitalize()
        family = getattr(predlearn, kind).FAMILY
        for name, member in family.members.items():
            arguments = ", ".join(
                key if p.default is p.empty else f"{key}={p.default!r}"
                for key, p in signature_of(member).items()
            )
            also = [alias for alias, meant in family.aliases.items() if meant == name]
            yield " or ".join([f"  {name}" + f"({arguments})" * bool(arguments), *also])
    yield "Keys of a model"
    yield f"  {', '.join(MODEL_KEYS)}; or estimator"
    yield "Metrics"
    for task, known in (("regression", metrics.REGRESSION), ("classes", metrics.CLASSIFICATION)):
        yield f"  {task}: {', '.join(metric.name for metric in known)}"
    yield f"  losses, with their arguments: {', '.join(metrics.loss_metrics())}"
    yield f"  several targets: also {metrics.SCALED}rmse, {metrics.SCALED}mae and so on"
    yield "Datasets"
    for name, target in predlearn.datasets.TARGETS.items():
        yield f"  {name} (target {target})"
