"""The errors and warnings that predlearn raises, and the checks on single arguments."""

import difflib
import math
import re
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """A mistake in the user's data, arguments or config.

    It is a ``ValueError``. Its message names the cause and, where there is one, the remedy.

    Examples
    --------
    >>> import predlearn as pr
    >>> try:
    ...     pr.OLS().fit([[1.0], [2.0]], [1.0])
    ... except pr.InputError as error:
    ...     print(error)
    X has 2 rows but y has 1.
    """


class InputTypeError(InputError, TypeError):
    """Input of a type that predlearn cannot use."""


class DivergenceError(InputError, FloatingPointError):
    """The objective stopped being finite, so there is no fit.

    A learning rate that is too large is the usual cause. It is an ``InputError`` and a
    ``FloatingPointError``.

    Examples
    --------
    >>> import predlearn as pr
    >>> issubclass(pr.DivergenceError, pr.InputError)
    True
    """


class FitWarning(UserWarning):
    """A fit ended short of its optimum, or has none.

    The model can still predict, and its ``result_`` says how the solver ended.

    Examples
    --------
    >>> import predlearn as pr
    >>> import warnings
    >>> with warnings.catch_warnings(record=True) as caught:
    ...     warnings.simplefilter("always")
    ...     separable = [[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1]
    ...     model = pr.ERM(loss="logistic", penalty=None).fit(*separable)
    >>> caught[0].category is pr.FitWarning
    True
    """


class DataWarning(UserWarning):
    """The data needed a decision that the user should know of.

    Rows without a target were left out, for example, or two spellings count as one level.

    Examples
    --------
    >>> import predlearn as pr
    >>> import warnings
    >>> with warnings.catch_warnings(record=True) as caught:
    ...     warnings.simplefilter("always", pr.DataWarning)
    ...     model = pr.OLS().fit([[0], [1], [2], [3]], [0.0, 1.1, 1.9, float("nan")])
    >>> print(caught[0].message)
    1 row(s) have no target, and are left out.
    """


#: torch reports most failed allocations as plain RuntimeErrors. The last name is submitit's.
_SHORTAGE = re.compile(
    "MemoryError|out of memory|can(no|')t allocate memory|not enough memory|bad_alloc|ALLOC_FAILED"
    "|UncompletedJobError",
    re.IGNORECASE,
)


def is_shortage(error: BaseException | None) -> bool:
    """Whether ``error`` comes from a lack of memory or time, and so says nothing about a model."""
    if error is None:
        return False
    kinds = " ".join(kind.__name__ for kind in type(error).__mro__)
    # A refusal of predlearn's own may quote the user's words.
    text = "" if isinstance(error, InputError) else str(error)
    return bool(_SHORTAGE.search(f"{kinds}: {text}")) or is_shortage(error.__cause__)


_GRID_HINT = (
    " tune and sweep work in pr.compare, on a component given as "
    "{name: {argument: pr.tune([...])}}."
)


def _refusal(name: str, wanted: str, value: Any) -> InputError:
    is_grid = isinstance(value, Mapping) and ("tune" in value or "sweep" in value)
    return InputError(f"{name} must be {wanted}, not {value!r}.{_GRID_HINT * is_grid}")


def unknown(kind: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a ``name`` that is not among ``known``; it suggests the nearest one."""
    if name in ("tune", "sweep"):
        return InputError(f"Unknown {kind} {name!r}.{_GRID_HINT}")
    options = [str(option) for option in known]
    folded = {option.casefold(): option for option in options}
    nearest = difflib.get_close_matches(str(name).casefold(), folded, n=1, cutoff=0.5)
    hint = f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
    listed = ", ".join(options[:30]) + (", ..." if len(options) > 30 else "")
    return InputError(f"Unknown {kind} {name!r}.{hint} Known: {listed or 'none'}.")


def check_keys(kind: str, given: Iterable[object], known: Iterable[str]) -> None:
    """Refuse the first of ``given`` that is not ``known``."""
    options = list(known)
    for key in given:
        if key not in options:
            raise unknown(kind, key, options)


def check_choice(name: str, value: Any, options: Iterable[str]) -> str:
    """``value``, if it is one of ``options``."""
    check_keys(name, [value], options)
    return str(value)


def check_flag(name: str, value: Any) -> bool:
    """``value``, if it is true or false."""
    if str(value) not in ("True", "False") or isinstance(value, str):
        raise _refusal(name, "true or false", value)
    return bool(value)


def check_integer(name: str, value: Any, least: int = 1) -> int:
    """``value``, if it is a whole number of at least ``least``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise _refusal(name, f"a whole number of at least {least}", value)
    return int(value)


def check_number(name: str, value: Any, *, zero: bool = False, below: float = math.inf) -> float:
    """``value``, if it is positive (or 0, where ``zero`` allows it) and under ``below``."""
    if not isinstance(value, bool) and isinstance(value, Real):
        number = float(value)
        if (number > 0 or (zero and number == 0)) and number < below:
            return number
    lower = "of at least 0" if zero else "above 0"
    upper = f" and below {below:g}" if math.isfinite(below) else ""
    raise _refusal(name, f"a finite number {lower}{upper}", value)
