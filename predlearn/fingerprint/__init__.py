"""Telling whether two objects compute the same thing, so that stored results are never mixed."""

from predlearn.fingerprint.code import is_installed
from predlearn.fingerprint.description import (
    attributes,
    describe,
    digest,
    has_own_code,
    hash_arrays,
    steady_text,
)
from predlearn.fingerprint.state import state_of

__all__ = [
    "attributes",
    "describe",
    "digest",
    "has_own_code",
    "hash_arrays",
    "is_installed",
    "state_of",
    "steady_text",
]
