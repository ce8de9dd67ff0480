"""The language of ``basis`` terms. Text is parsed into a tree here, and never run as Python.

whole   = "." | "s(" column ["," column] ")" | term
term    = sum [("<" | "<=" | ">" | ">=" | "==" | "!=") sum]
sum     = product {("+" | "-") product}
product = signed {("*" | ":" | "/") signed}
signed  = "-" signed | atom [("^" | "**") signed]
atom    = number | column | column "[" level "]" | 'level' | function "(" term ")" | "(" term ")"
"""

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from predlearn.errors import InputError, unknown

MAX_TOKENS = 100
#: The kinds of the terms that stand alone.
ALL, SMOOTH = ".", "s"

FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "log": torch.log,
    "log2": torch.log2,
    "log10": torch.log10,
    "log1p": torch.log1p,
    "exp": torch.exp,
    "sqrt": torch.sqrt,
    "cbrt": lambda x: x.sign() * x.abs() ** (1 / 3),
    "abs": torch.abs,
    "relu": torch.relu,
    "sin": torch.sin,
    "cos": torch.cos,
    "tanh": torch.tanh,
    "I": torch.positive,
}
COMPARISONS = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
    "==": operator.eq, "!=": operator.ne,
}  # fmt: skip
_ARITHMETIC = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, ":": operator.mul,
    "/": operator.truediv, "^": operator.pow, "**": operator.pow,
}  # fmt: skip
_ALONE = "s(...) must be a whole term of a basis; for a curve at each level of g, write s(a, g)"
_BARE = re.compile(r"[^\W\d][\w.]*")
_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)
    |(?P<name>(?:[^\W\d][\w.]*|`(?:[^`]|``)+`)(?:\[[^\]]*\])?)
    |(?P<text>'[^']*'|"[^"]*")
    |(?P<sign>\*\*|[<>=!]=|[-+*/^:()<>,]))""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Node:
    """A ``number``, a ``name`` or ``text`` with its ``value``, or an operation on ``parts``."""

    kind: str
    value: str = ""
    parts: tuple["Node", ...] = ()

    def names(self) -> list[str]:
        """The columns that it mentions."""
        own = [self.value] if self.kind == "name" else []
        return list(dict.fromkeys([*own, *(n for part in self.parts for n in part.names())]))

    def evaluate(self, column: Callable[[str], Tensor], like: Tensor) -> Tensor:
        """Its value on each row, given the value of a ``column`` by name."""
        if self.kind == "number":
            return torch.full_like(like, float(self.value))
        if self.kind == "name":
            return column(self.value)
        operation = FUNCTIONS.get(self.kind) or COMPARISONS.get(self.kind) or _ARITHMETIC[self.kind]
        if operation is operator.pow and self.parts[1].kind == "number":
            # A number as the exponent is ten times as fast as a tensor of them.
            return self.parts[0].evaluate(column, like) ** float(self.parts[1].value)
        return operation(*(part.evaluate(column, like) for part in self.parts)).to(like)


def parse(term: str, alone: bool = False) -> Node:
    """The tree of one term, which has a value in each row unless it may stand ``alone``."""
    return Node(ALL) if alone and term.strip() == ALL else _Parser(term).whole(alone)


def smooth_term(columns: Sequence[str]) -> str:
    """The text of the smooth term in these columns."""
    spelled = (c if _BARE.fullmatch(c) else f"`{c.replace('`', '``')}`" for c in columns)
    return f"{SMOOTH}({', '.join(spelled)})"


def _unquoted(name: str) -> str:
    """Within backticks, a backtick is written twice."""
    if not name.startswith("`"):
        return name.replace("`", "")
    return re.sub("`((?:[^`]|``)+)`", lambda found: found[1].replace("``", "`"), name, count=1)


class _Parser:
    def __init__(self, term: str) -> None:
        self.term = term
        self.tokens: list[Node] = []
        position, end = 0, len(term.rstrip())
        while position < end:
            match = _TOKEN.match(term, position)
            if match is None or match.lastgroup is None:
                raise self.mistake(f"cannot read {term[position:].strip()[:20]!r}")
            if len(self.tokens) == MAX_TOKENS:
                raise self.mistake(f"it has more than {MAX_TOKENS} parts")
            self.tokens.append(Node(match.lastgroup, match[match.lastgroup]))
            position = match.end()

    def mistake(self, cause: str) -> InputError:
        return InputError(
            f"The term {self.term[:200]!r} is not valid: {cause}. A column name with spaces or "
            "signs goes in backticks."
        )

    def accept(self, signs: Sequence[str]) -> str | None:
        if self.tokens and self.tokens[0].kind == "sign" and self.tokens[0].value in signs:
            return self.tokens.pop(0).value
        return None

    def whole(self, alone: bool) -> Node:
        smooth = alone and self.tokens[:2] == [Node("name", SMOOTH), Node("sign", "(")]
        tree = self.smooth() if smooth else self.comparison()
        if self.tokens:
            if smooth:
                raise self.mistake(_ALONE)
            raise self.mistake(f"{self.tokens[0].value!r} is out of place")
        if not tree.names():
            raise self.mistake("it names no column")
        return tree

    def smooth(self) -> Node:
        del self.tokens[:2]
        parts = [self.comparison()]
        while self.accept([","]):
            parts.append(self.comparison())
        if not self.accept([")"]):
            raise self.mistake("a parenthesis is not closed")
        if len(parts) > 2 or len(set(parts)) < len(parts) or {p.kind for p in parts} != {"name"}:
            raise self.mistake("s takes one column or two different ones, as in s(a, b)")
        return Node(SMOOTH, parts=tuple(parts))

    def comparison(self) -> Node:
        left = self.sum()
        sign = self.accept(list(COMPARISONS))
        if sign is None:
            return left
        against_text = bool(self.tokens) and self.tokens[0].kind == "text"
        if sign in ("==", "!=") and left.kind == "name" and against_text:
            dummy = Node("name", f"{left.value}[{self.tokens.pop(0).value[1:-1]}]")
            return dummy if sign == "==" else Node("-", parts=(Node("number", "1"), dummy))
        return Node(sign, parts=(left, self.sum()))

    def sum(self) -> Node:
        return self.chain(("+", "-"), lambda: self.chain(("*", ":", "/"), self.signed))

    def chain(self, signs: Sequence[str], operand: Callable[[], Node]) -> Node:
        tree = operand()
        while sign := self.accept(signs):
            tree = Node(sign, parts=(tree, operand()))
        return tree

    def signed(self) -> Node:
        if self.accept(["-"]):
            return Node("-", parts=(Node("number", "0"), self.signed()))
        base = self.atom()
        return Node("^", parts=(base, self.signed())) if self.accept(["^", "**"]) else base

    def atom(self) -> Node:
        if self.accept(["("]):
            return self.closed()
        if not self.tokens or self.tokens[0].kind not in ("number", "name"):
            found = repr(self.tokens[0].value) if self.tokens else "the end"
            raise self.mistake(f"expected a column or a number before {found}")
        token = self.tokens.pop(0)
        if token.kind == "name" and self.accept(["("]):
            if token.value == SMOOTH:
                raise self.mistake(_ALONE)
            if token.value not in FUNCTIONS:
                raise unknown(f"function in the term {self.term!r}:", token.value, FUNCTIONS)
            return Node(token.value, parts=(self.closed(),))
        return Node(token.kind, _unquoted(token.value))

    def closed(self) -> Node:
        inner = self.comparison()
        if not self.accept([")"]):
            raise self.mistake("a parenthesis is not closed")
        return inner
