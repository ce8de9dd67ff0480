"""Features engineered by hand."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from predlearn.data.encoding import Coding
from predlearn.data.features import Feature, Features, blocks_by_source
from predlearn.data.terms import ALL, COMPARISONS, SMOOTH, Node, parse, smooth_term
from predlearn.errors import InputError, check_flag, check_number, unknown
from predlearn.hypotheses.base import Task
from predlearn.hypotheses.far_values import Bulk
from predlearn.hypotheses.linear import FeatureMap
from predlearn.hypotheses.smooths import LINE, Margin, Smooth, margin_of
from predlearn.limits import check_terms
from predlearn.linalg.sparse import Column, Matrix
from predlearn.penalties import Layout


class _Plain(NamedTuple):
    """A column of the map that is not smooth: its name, its term, and the dummies in that."""

    feature: Feature
    tree: Node
    chosen: dict[str, str]


class Basis(FeatureMap):
    """``intercept + sum_k coef_k * term_k(x)``: a linear model in terms that you write.

    Its name is ``"basis"``. Terms are parsed, never run as Python. They use columns (in backquotes
    if the name has spaces or signs), numbers, ``+ - * / ^``, comparisons, and the functions ``log
    log2 log10 log1p exp sqrt cbrt abs relu sin cos tanh``. A categorical column stands for each of
    its dummies, and ``g[a]`` or ``g == 'a'`` for one of them.

    Three terms stand alone. ``.`` is every column, linearly. ``s(a)`` is a smooth curve, and
    ``s(a, b)`` a smooth surface that includes ``s(a)`` and ``s(b)``; a categorical column in them
    gives each level an effect or a curve of its own. With these two, the default penalty is a
    tuned ``roughness``, which leaves lines free.

    Parameters
    ----------
    terms : list of str
        Such as ``["log(age)", "water/cement", "x^2", "x > 0"]`` or ``[".", "s(hour, day)"]``.
    intercept : bool, default=True
        Whether to fit an intercept.
    weights : mapping of str to float, optional
        By term, a factor of its ``roughness``; 1 by default. That of ``s(a, b)`` concerns what it
        adds to ``s(a)`` and ``s(b)``. Any other term, or a column of ``.``, gets a ridge of that
        weight within ``roughness``; 0 by default.

    Examples
    --------
    >>> import predlearn as pr
    >>> basis = pr.hypotheses.Basis(["log2(x0)"])
    >>> pr.ERM(basis).fit([[1], [2], [4], [8]], [1, 4, 7, 10]).coef_.round(4)
    array([3.])
    >>> X, y = pr.datasets.concrete()
    >>> pr.ERM(pr.hypotheses.Basis([".", "s(age)"])).fit(X, y).score(X, y) > 0.8
    True
    """

    #: Whether each categorical column's first level has a term of its own.
    all_levels: Tensor

    def __init__(
        self, terms: Sequence[str], intercept: bool = True,
        weights: Mapping[str, float] | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        listed: Any = terms if isinstance(terms, list | tuple) else [terms]
        if not listed or not all(isinstance(term, str) for term in listed):
            raise InputError(f"terms must be a list of texts such as 'log(x)', not {terms!r}.")
        self.written, self.intercept = list(listed), check_flag("intercept", intercept)
        if not isinstance(weights, Mapping | None):
            raise InputError(f"weights must be {{term: number}}, not {weights!r}.")
        self.weights = {
            str(term): check_number(f"The weight of {term!r}", weight, zero=True)
            for term, weight in (weights or {}).items()
        }
        if self.weights or any(re.match(rf"\s*{SMOOTH}\s*\(", term) for term in listed):
            self.default_penalty = "roughness"
        self.takes_sparse = type(self).expand is FeatureMap.expand

    def arguments(self) -> dict:
        weights = {"weights": self.weights} if self.weights else {}
        return {"terms": self.written, "intercept": self.intercept, **weights}

    def coding(self, penalized: bool) -> Coding:
        return "marked"

    def allocate(self, columns: list[Feature], outputs: int) -> None:
        super().allocate(columns, outputs)
        self._places = {column.name: place for place, column in enumerate(columns)}
        self._dummies: dict[str, list[str]] = {}
        for column in columns:
            if column.name != column.source:
                self._dummies.setdefault(column.source, []).append(column.name)
        trees = [(term, self._parsed(term)) for term in self.written]
        for term, tree in trees:
            self._check(term, tree)
        surfaces = [tuple(tree.names()) for _, tree in trees if tree.kind == SMOOTH]
        self._smoothed = list(dict.fromkeys(itertools.chain(*surfaces)))
        self.margins = nn.ModuleList(margin_of(self._encoded(name)) for name in self._smoothed)
        self._pieces = _pieces_of(surfaces, self._dummies)
        self._trees = self._plain_terms(trees)
        self.register_buffer("all_levels", torch.tensor(True))
        for cached in ("_plain", "_smooths", "_copied"):
            vars(self).pop(cached, None)

    def learn(self, features: Features, task: Task) -> None:
        self.all_levels = torch.tensor(task.penalized or not self.intercept)
        self.margins = nn.ModuleList(margin_of(self._encoded(n), features) for n in self._smoothed)

    def unscored_rows(self, features: Features) -> Tensor | None:
        # Held out, a far row's error along the line would outweigh all others.
        return Bulk.of(features).far_rows(features.x.flatten(1)) if self._smoothed else None

    def terms(self) -> list[Feature]:
        smooth = [
            Feature(f"{term}[{k}]", term)
            for term, own in zip(map(smooth_term, self._pieces), self._smooths, strict=True)
            for k in range(len(own.roughness))
        ]
        return [plain.feature for plain in self._plain] + smooth

    def copied(self) -> list[int]:
        return self._copied

    def computed(self, column: Column) -> list[Tensor]:
        values = [self._value(own, column) for own in self._plain if own.tree.kind != "name"]
        functions = {name: self._margin(name)(column) for name in self._smoothed}
        pieces = zip(self._pieces, self._smooths, strict=True)
        return values + [own.of([functions[name] for name in names]) for names, own in pieces]

    def layout(self) -> Layout:
        blocks = blocks_by_source(self.terms())
        if self.default_penalty is None:
            return Layout(*blocks)
        weights = {self._key(term): weight for term, weight in self.weights.items()}
        known = {*(tree for _, tree, _ in self._trees), *map(frozenset, self._pieces), Node(ALL)}
        if stray := [term for term in self.weights if self._key(term) not in known]:
            raise unknown("term in weights:", stray[0], self.written)
        by_term = {term: weights.get(tree, own) for term, tree, own in self._trees}
        ridge = self.scale.new_tensor([by_term[plain.feature.source] for plain in self._plain])
        pieces = zip(self._pieces, self._smooths, strict=True)
        smooth = [weights.get(frozenset(names), 1.0) * own.roughness for names, own in pieces]
        # A smooth function has a scale of its own, whether or not the fit standardizes.
        units = (self.unit * self.scale).square()
        units[: len(ridge)] = 1.0
        return Layout(*blocks, torch.cat([ridge, *smooth]) / units)

    def effect(self, term: str, x: Matrix) -> Tensor:
        """A smooth term's part of the score, with the lines and curves of its columns.

        Parameters
        ----------
        term : str
            One of the terms, such as ``"s(a, b)"``.
        x : Tensor
            Encoded features (n, d), in the user's units.

        Returns
        -------
        Tensor
            (n,) or (n, outputs), up to a constant.
        """
        names = self._parsed(term).names()
        own = {term for term, tree, _ in self._trees if tree.value in names}
        own |= {smooth_term(piece) for piece in self._pieces if set(piece) <= set(names)}
        kept = torch.tensor([False, *(feature.source in own for feature in self.terms())])
        return self.scores_at(self.theta.detach() * kept.unsqueeze(1), x).squeeze(1)

    def _parsed(self, term: str) -> Node:
        known = term in self._places or term in self._dummies
        return Node("name", term) if known else parse(term, alone=True)

    def _key(self, term: str) -> Node | frozenset[str]:
        """What all spellings of a term share."""
        tree = self._parsed(term)
        return frozenset(tree.names()) if tree.kind == SMOOTH else tree

    def _encoded(self, name: str) -> list[int]:
        return [self._places[own] for own in self._dummies.get(name, [name])]

    def _margin(self, name: str) -> Margin:
        return self.margins[self._smoothed.index(name)]  # type: ignore[return-value]

    def _plain_terms(self, trees: list[tuple[str, Node]]) -> list[tuple[str, Node, float]]:
        """Each term that is not smooth, with its default weight. ``.`` and ``s`` add columns."""
        listed = {tree.value for _, tree in trees if tree.kind == "name"}
        found = []
        for term, tree in trees:
            if tree.kind == ALL:
                sources = dict.fromkeys(column.source for column in self.columns)
                weight = self.weights.get(ALL, 0.0)
                found += [(c, Node("name", c), weight) for c in sources if c not in listed]
                listed.update(sources)
            elif tree.kind != SMOOTH:
                found.append((term, tree, 0.0))
        lines = (name for name in self._smoothed if name not in listed)
        return found + [(c, Node("name", c), LINE * (c in self._dummies)) for c in lines]

    def _value(self, plain: _Plain, column: Column) -> Tensor:
        names = [plain.chosen.get(name, name) for name in plain.tree.names()]
        given = {name: column(self._places[name]) for name in names}
        value = plain.tree.evaluate(lambda n: given[plain.chosen.get(n, n)], given[names[0]])
        # The sum is the quicker test, but it can overflow.
        suspect = not torch.compiler.is_compiling() and not math.isfinite(value.detach().sum())
        if suspect and not value.isfinite().all():
            row = int((~value.isfinite()).nonzero()[0])
            where = ", ".join(f"{name} = {float(own[row]):g}" for name, own in given.items())
            raise InputError(f"The term {plain.feature.name!r} is not finite where {where}.")
        return value.unsqueeze(1)

    @cached_property
    def _smooths(self) -> list[Smooth]:
        return [Smooth([self._margin(name) for name in names]) for names in self._pieces]

    @cached_property
    def _copied(self) -> list[int]:
        places = [
            self._places[chosen.get(tree.value, tree.value)] if tree.kind == "name" else -1
            for _, tree, chosen in self._plain
        ]
        return places + [-1] * sum(len(own.roughness) for own in self._smooths)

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
            multiplied = tree.kind in ("*", ":", SMOOTH) or (tree.kind == "/" and place == 0)
            self._check(term, part, factor and multiplied)

    @cached_property
    def _plain(self) -> list[_Plain]:
        expansions = []
        for term, tree, _ in self._trees:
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
                expansions.append(_Plain(Feature(name, term, indicator), tree, chosen))
        return expansions

    def _has_margin(self, tree: Node, column: str) -> bool:
        declared = self.columns[self._places[self._dummies[column][0]]].reference
        if (self.all_levels and not declared) or len(self._dummies[column]) == 1:
            return False
        rest = _factors(tree) - {Node("name", column)}
        return not rest or any(_factors(other) == rest for _, other, _ in self._trees)


def _pieces_of(surfaces: list[tuple[str, ...]], categorical: Any) -> list[tuple[str, ...]]:
    """The columns of each curve and each interaction in these smooth terms, once."""
    pieces: dict[frozenset[str], tuple[str, ...]] = {}
    for names in surfaces:
        curves = [(name,) for name in names if name not in categorical]
        for piece in curves + [names] * (len(names) > 1):
            pieces.setdefault(frozenset(piece), piece)
    return list(pieces.values())


def _factors(tree: Node) -> set[Node]:
    return set().union(*map(_factors, tree.parts)) if tree.kind in ("*", ":") else {tree}
