"""Penalties: modules that give one value for a hypothesis's penalized weights ``w``.

Intercepts and biases are never penalized. ``Penalty`` shows how to write your own, and
``FunctionPenalty`` how to write one on the predictions instead.
"""

from collections.abc import Mapping
from typing import Any

from torch import nn

from predlearn.components import Family, construct, own_call, parameters_of
from predlearn.errors import InputError
from predlearn.penalties.base import Penalty, Sum, terms_of
from predlearn.penalties.forms import Form, Layout
from predlearn.penalties.functions import Batch, FunctionPenalty, Gradient
from predlearn.penalties.norms import ColumnRidge, GroupLasso, Lasso, Ridge, Roughness

__all__ = [
    "Batch",
    "ColumnRidge",
    "Form",
    "FunctionPenalty",
    "Gradient",
    "GroupLasso",
    "Lasso",
    "Layout",
    "Penalty",
    "Ridge",
    "Roughness",
    "Sum",
]

FAMILY: Family[Penalty] = Family(
    "penalty",
    {
        "ridge": Ridge,
        "lasso": Lasso,
        "group_lasso": GroupLasso,
        "roughness": Roughness,
        "column_ridge": ColumnRidge,
        "gradient": Gradient,
    },
)


def resolve(spec: Any) -> Sum:
    """A new sum of penalties for None, ``{name: strength}``, a module, or a list of these."""
    if spec is None:
        return Sum()
    if isinstance(spec, nn.Module):
        return Sum(terms_of(spec))
    if isinstance(spec, list | tuple):
        return Sum([term for part in spec for term in resolve(part).terms()])
    if isinstance(spec, str) or callable(spec):
        spec = {spec: {}}
    if not isinstance(spec, Mapping):
        raise InputError(f"A penalty is {{name: strength}}, a module or None, not {spec!r}.")
    terms = []
    for name, value in spec.items():
        arguments = value if isinstance(value, Mapping) else {"strength": value}
        if call := own_call({name: {} if value is None else arguments}):
            default = {"strength": "cv"} if "strength" in parameters_of(name) else {}
            terms += terms_of(construct(name, default | call[1], nn.Module))
        else:
            terms += FAMILY.create({name: {"strength": "cv", **arguments}}).terms()
    return Sum(terms)
