"""How the attributes of a fitted model are read from its ``Fitted``."""

import re
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from predlearn.estimator.fitted import Fitted


class _Learned[T]:
    """A read-only attribute of fitted models, which is absent where ``read`` gives None."""

    def __init__(self, read: Callable[[Fitted], T | None], needs: str = "") -> None:
        self.read, self.needs = read, needs

    def __set_name__(self, owner: type, name: str) -> None:
        def get(model: Any) -> T:
            if (value := self.read(model.fitted_state())) is None:
                raise AttributeError(f"This model has no {name}, which needs {self.needs}.")
            return value

        # Each is described once, in the class's docstring. ``help(ERM.coef_)`` shows that too.
        described = re.search(rf"^ *{name} : .*\n *(.*)", owner.__doc__ or "", re.MULTILINE)
        setattr(owner, name, property(get, doc=described[1] if described else None))


def learned[T](read: Callable[[Fitted], T | None], needs: str = "") -> T:
    """The attribute that ``read`` gives, in a model that has what it ``needs``."""
    return cast(T, _Learned(read, needs))


def coefficients(fitted: Fitted) -> np.ndarray | None:
    return None if fitted.coefficients is None else fitted.coefficients[..., 1:].copy()


def intercepts(fitted: Fitted) -> Any:
    return None if fitted.coefficients is None else fitted.coefficients[..., 0].copy()[()]


def terms(fitted: Fitted) -> list[str] | None:
    return None if fitted.linear_model is None else [t.name for t in fitted.linear_model.terms()]


def aliased(fitted: Fitted) -> np.ndarray | None:
    return None if fitted.linear_model is None else fitted.linear_model.aliased.numpy().copy()


def target_names(fitted: Fitted) -> list[str] | None:
    numbered = [f"y{place}" for place in range(fitted.target_count)]
    return None if fitted.target_count == 1 else list(fitted.target_names or numbered)


def strengths(fitted: Fitted) -> dict[str, float] | None:
    path = fitted.path
    return None if path is None else {n: float(s[path.best]) for n, s in path.strengths.items()}
