"""Borrowing what belongs to the whole process, from any number of threads at once.

``warnings.catch_warnings`` puts back what it found, so two that overlap leave each other's
filters behind. Here the first thread to come saves them, and the last to leave restores them.
"""

import functools
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

#: What dependencies say about choices that predlearn made, not the user.
_NOISE = ".*LeafSpec|GPU available but not used|.*MPS available|Glyph .* missing"
#: With these, schedulers and timers announce that time is up.
_DEADLINES = ["SIGUSR1", "SIGUSR2", "SIGTERM", "SIGALRM", "SIGXCPU"]


class _Shared:
    turn = threading.RLock()
    lock = threading.Lock()
    holders = 0
    undo = ExitStack()


class _Thread(threading.local):
    muted: tuple[type[Warning], ...] | None = None
    heard: list[Warning] | None = None


_thread = _Thread()


class _PerThread(type):
    """A category whose members depend on the thread, so that a filter acts on some threads only."""

    def __subclasscheck__(cls, category: type) -> bool:
        if cls is _Muted:
            return issubclass(category, _thread.muted or ())
        listens = _thread.muted is not None if cls is _Quiet else _thread.heard is not None
        return listens and issubclass(category, cls.__base__ or Warning)


class _Muted(Warning, metaclass=_PerThread):
    """The categories that this thread has muted."""


class _Quiet(Warning, metaclass=_PerThread):
    """Any warning of a thread in ``muted``."""


class _Heard(Warning, metaclass=_PerThread):
    """Any warning of a thread in ``heard``."""


class _HeardUser(UserWarning, metaclass=_PerThread):
    """A ``UserWarning`` of a thread in ``heard``."""


@contextmanager
def filters_kept() -> Iterator[None]:
    """Undo what libraries do to the warning filters meanwhile."""
    with _Shared.lock:
        if _Shared.holders == 0:
            _Shared.undo.enter_context(warnings.catch_warnings())
        _Shared.holders += 1
    try:
        yield
    finally:
        with _Shared.lock:
            _Shared.holders -= 1
            if _Shared.holders == 0:
                _Shared.undo.close()


@contextmanager
def heard() -> Iterator[list[Warning]]:
    """Collect this thread's warnings, and show none. Other threads' take their usual way."""
    collected: list[Warning] = []
    with _in_this_thread("heard", collected):
        yield collected


def muted(*categories: type[Warning]) -> AbstractContextManager[None]:
    """Ignore these ``categories``, and the known noise of dependencies, in this thread."""
    return _in_this_thread("muted", categories)


@contextmanager
def _in_this_thread(name: str, value: Any) -> Iterator[None]:
    before = getattr(_thread, name)
    with filters_kept():
        with _Shared.lock:
            _install()
        setattr(_thread, name, value)
        try:
            yield
        finally:
            setattr(_thread, name, before)


def _install() -> None:
    if [entry[2] for entry in warnings.filters[:3]] != [_Muted, _Quiet, _HeardUser]:
        # Python would show a warning once, to whichever thread came first.
        warnings.simplefilter("always", _Heard, append=True)
        warnings.simplefilter("always", _HeardUser)
        warnings.filterwarnings("ignore", _NOISE, _Quiet)
        warnings.simplefilter("ignore", _Muted)
    if getattr(warnings.showwarning, "func", None) is not _route:
        warnings.showwarning = functools.partial(_route, warnings.showwarning)


def _route(show: Callable[..., None], message: Warning, *place: Any, **options: Any) -> None:
    if _thread.heard is None:
        show(message, *place, **options)
    else:
        _thread.heard.append(message)


def in_turn() -> AbstractContextManager[bool]:
    """Wait for sole use of torch's generator and flags, the environment and matplotlib's style."""
    return _Shared.turn


def in_main_thread() -> bool:
    """Whether this thread may handle signals and redirect the standard streams."""
    return threading.current_thread() is threading.main_thread()


class _Deadline(BaseException):
    """Carries a signal handler's exception past every ``except Exception``."""


@contextmanager
def interruptible() -> Iterator[None]:
    """An exception from a signal's handler ends the whole block, and passes for no fit's error."""

    def carry(handler: Callable[..., Any], *arguments: Any) -> None:
        try:
            handler(*arguments)
        except Exception as error:
            raise _Deadline(error) from None

    numbers = [getattr(signal, name) for name in _DEADLINES if hasattr(signal, name)]
    try:
        with ExitStack() as undo:
            for number in numbers if in_main_thread() else []:
                handler = signal.getsignal(number)
                if callable(handler):
                    undo.callback(signal.signal, number, handler)
                    signal.signal(number, functools.partial(carry, handler))
            yield
    except _Deadline as deadline:
        raise deadline.args[0] from None


def _after_fork() -> None:
    """The threads that held these locks do not exist in the child."""
    _Shared.turn, _Shared.lock = threading.RLock(), threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
