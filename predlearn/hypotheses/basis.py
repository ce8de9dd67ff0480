"""Features engineered by hand."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from predlearn.data.encoding import Coding
from predlearn.data.features import Feature, Features
from predlearn.data.terms import COMPARISONS, Node, parse
from predlearn.errors import InputError, check_flag, unknown
from predlearn.hypotheses.base import Task
from predlearn.hypotheses.linear import FeatureMap
from predlearn.limits import check_terms


class Basis(FeatureMap):
    """``intercept + sum_k coef_k * term_k(x)``: a linear model in terms that you write.

    Its name is ``"basis"``. Terms are parsed, never run as Python. They use columns (in backquotes
    if the name has spaces or signs), numbers, ``+ - * / ^``, comparisons, and the functions ``log
    log2 log10 log1p exp sqrt cbrt abs relu sin cos tanh``. A categorical column stands for each of
    its dummies, and ``g[a]`` or ``g == 'a'`` for one of them.

    Parameters
    ----------
    terms : list of str
        Such as ``["log(age)", "water/cement", "x^2", "x > 0"]``.
    intercept : bool, default=True
        Whether to fit an intercept.

    Examples
    --------
    >>> import predlearn as pr
    >>> basis = pr.hypotheses.Basis(["log2(x0)"])
    >>> pr.ERM(basis).fit([[1], [2], [4], [8]], [1, 4, 7, 10]).coef_.round(4)
    array([3.])
    """

    #: Whether each categorical column's first level has a term of its own.
    all_levels: Tensor

    def __init__(self, terms: Sequence[str], intercept: bool = True) -> None:
        super().__init__()
        listed: Any = terms if isinstance(terms, list | tuple) else [terms]
        if not listed or not all(isinstance(term, str) for term in listed):
            raise InputError(f"terms must be a list of texts such as 'log(x)', not {terms!r}.")
        self.written, self.intercept = list(listed), check_flag("intercept", intercept)

    def arguments(self) -> dict:
        return {"terms": self.written, "intercept": self.intercept}

    def coding(self, penalized: bool) -> Coding:
        return "marked"

    def allocate(self, columns: list[Feature], outputs: int) -> None:
        super().allocate(columns, outputs)
        self._places = {column.name: place for place, column in enumerate(columns)}
        self._dummies: dict[str, list[str]] = {}
        for column in columns:
            if column.name != column.source:
                self._dummies.setdefault(column.source, []).append(column.name)
        known = {*self._places, *self._dummies}
        self._trees = [Node("name", t) if t in known else parse(t) for t in self.written]
        for term, tree in zip(self.written, self._trees, strict=True):
            self._check(term, tree)
        self.register_buffer("all_levels", torch.tensor(True))
        self._expansions: list[tuple[Feature, Node, dict[str, str]]] = []

    def learn(self, features: Features, task: Task) -> None:
        self.all_levels = torch.tensor(task.penalized or not self.intercept)

    def terms(self) -> list[Feature]:
        return [feature for feature, _, _ in self._expanded()]

    def expand(self, x: Tensor) -> Tensor:
        def value(tree: Node, chosen: dict[str, str]) -> Tensor:
            return tree.evaluate(lambda name: x[:, self._places[chosen.get(name, name)]], x[:, 0])

        values = torch.stack([value(tree, chosen) for _, tree, chosen in self._expanded()], dim=1)
        if not torch.compiler.is_compiling() and not values.isfinite().all():
            row, place = (~values.isfinite()).nonzero()[0].tolist()
            feature, tree, chosen = self._expanded()[place]
            names = [chosen.get(name, name) for name in tree.names()]
            where = ", ".join(f"{name} = {float(x[row, self._places[name]]):g}" for name in names)
            raise InputError(f"The term {feature.name!r} is not finite where {where}.")
        return values

    def _check(self, term: str, tree: Node, factor: bool = True) -> None:
        if tree.kind == "name" and tree.value not in self._places:
            if tree.value not in self._dummies:
                known = [*self._dummies, *self._places]
                raise unknown(f"column in the term {term!r}:", tree.value, known)
            if not factor:
                raise InputError(
                    f"In the term {term!r}, the categorical column {tree.value!r} can only be a "
                    f"factor of a product. One level is written {self._dummies[tree.value][0]}."
                )
        for place, part in enumerate(tree.parts):
            multiplied = tree.kind in ("*", ":") or (tree.kind == "/" and place == 0)
            self._check(term, part, factor and multiplied)

    def _expanded(self) -> list[tuple[Feature, Node, dict[str, str]]]:
        """Each column of the map: its name, its term, and the dummies that stand in it."""
        if self._expansions:
            return self._expansions
        expansions = []
        for term, tree in zip(self.written, self._trees, strict=True):
            factors = [name for name in tree.names() if name not in self._places]
            # The first level is redundant only beside the same term without the column.
            options = [self._dummies[name][self._has_margin(tree, name) :] for name in factors]
            check_terms(f"The term {term!r}", math.prod(map(len, options)))
            for dummies in itertools.product(*options):
                name = dummies[0] if tree.kind == "name" and dummies else term
                name += f" ({', '.join(dummies)})" if dummies and tree.kind != "name" else ""
                own = self.columns[self._places[dummies[0] if dummies else tree.names()[0]]]
                indicator = own.indicator if tree.kind == "name" else tree.kind in COMPARISONS
                chosen = dict(zip(factors, dummies, strict=True))
                expansions.append((Feature(name, term, indicator), tree, chosen))
        self._expansions = expansions
        return expansions

    def _has_margin(self, tree: Node, column: str) -> bool:
        declared = self.columns[self._places[self._dummies[column][0]]].reference
        if (self.all_levels and not declared) or len(self._dummies[column]) == 1:
            return False
        rest = _factors(tree) - {Node("name", column)}
        return not rest or any(_factors(other) == rest for other in self._trees)


def _factors(tree: Node) -> set[Node]:
    return set().union(*map(_factors, tree.parts)) if tree.kind in ("*", ":") else {tree}
