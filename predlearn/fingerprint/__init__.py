"""Telling whether two objects compute the same thing, so that stored results are never mixed.

An object is identified twice. Its description (``describe``) is its arguments and its source, and
another description makes another model. Its state (``state_of``) adds all else that it holds or
that its code can reach. That may change unseen, or for harmless reasons such as a cache that was
filled, so a fit with another state is made again with a note.
"""

# ruff: noqa: F401
from predlearn.fingerprint.introspection import attributes, is_installed, steady_text
from predlearn.fingerprint.walk import describe, digest, has_own_code, hash_arrays, state_of
