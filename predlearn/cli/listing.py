"""``predlearn list``."""

import predlearn
from predlearn.studies.planning.config import MODEL_KEYS


def list_components() -> None:
    """Show the names that a config may use, with their arguments."""
    from predlearn.components import signature_of
    from predlearn.studies import metrics

    for kind in ("losses", "hypotheses", "penalties", "solvers", "simulators"):
        print(kind.capitalize())
        family = getattr(predlearn, kind).FAMILY
        for name, member in family.members.items():
            arguments = ", ".join(
                key if p.default is p.empty else f"{key}={p.default!r}"
                for key, p in signature_of(member).items()
            )
            also = [alias for alias, meant in family.aliases.items() if meant == name]
            print(f"  {name}" + f"({arguments})" * bool(arguments), *(f"or {a}" for a in also))
    print(f"Keys of a model\n  {', '.join(MODEL_KEYS)}; or estimator")
    print("Metrics")
    for task, known in (("regression", metrics.REGRESSION), ("classes", metrics.CLASSIFICATION)):
        print(f"  {task}: {', '.join(metric.name for metric in known)}")
    print(f"  losses, with their arguments: {', '.join(metrics.loss_metrics())}")
    print(f"  several targets: also {metrics.SCALED}rmse, {metrics.SCALED}mae and so on")
    print("Datasets")
    for name, target in predlearn.datasets.TARGETS.items():
        print(f"  {name} (target {target})")
