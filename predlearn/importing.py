"""Importing torch and its like without the garbage collector's visits."""

import gc
import sys
from importlib import import_module
from types import ModuleType


def import_quickly(name: str) -> ModuleType:
    """The module ``name``. The collector is left as it was found.

    These libraries make half a million objects that never die. Searching them for cycles again
    and again would take a fifth of the time.
    """
    if name in sys.modules or not gc.isenabled():
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        if not gc.get_freeze_count():
            # This makes the new objects old without a visit.
            gc.freeze()
            gc.unfreeze()
        gc.enable()
