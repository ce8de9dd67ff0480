"""Telling whether two studies are the same, so that results are never mixed."""

from typing import Any

from predlearn.fingerprint import hash_arrays
from predlearn.studies.sample import Sample


def hash_sample(sample: Sample) -> str:
    """A SHA-256 of the rows' values and the columns' names."""
    columns = [sample.y, sample.row, sample.weight, sample.groups, sample.time]
    return hash_arrays([*sample.tables(), *columns])


def first_difference(stored: Any, given: Any, place: str) -> str | None:
    """Where two JSON values first differ, in words."""
    if isinstance(stored, list) and isinstance(given, list) and len(stored) == len(given):
        stored, given = dict(enumerate(stored)), dict(enumerate(given))
    if isinstance(stored, dict) and isinstance(given, dict) and stored.keys() == given.keys():
        found = (first_difference(stored[key], given[key], f"{place}.{key}") for key in stored)
        return next(filter(None, found), None)
    if stored == given:
        return None
    if isinstance(stored, dict) and isinstance(given, dict):
        stored, given = list(stored), list(given)
    return f"{place} is {stored!r:.200} there and {given!r:.200} here"
