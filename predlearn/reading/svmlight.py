"""Sparse rows from an svmlight (LIBSVM) file, whose lines are ``label index:value ...``."""

import io
import re
import warnings
from pathlib import Path

import pandas as pd
from scipy import sparse

from predlearn.errors import DataWarning, InputError
from predlearn.reading.unpacking import expanded, expanded_start, mapped

_START_BYTES = 2**16
_COMMENT = re.compile(rb"#.*")
_LINE = re.compile(rb"\s*[-+.\d][-+.,\deE]*(?:\s+qid:\d+)?(?:\s+\d+:[^\s:,;]+)*\s*")


def is_svmlight(path: Path) -> bool:
    """Whether the file starts with such lines. A pipe is not tried, as that would drain it."""
    start = expanded_start(path, _START_BYTES) if path.is_file() else b""
    if len(start) == _START_BYTES:
        start = start[: start.rfind(b" ")]
    lines = [line for line in _COMMENT.sub(b"", start).splitlines() if line.strip()]
    return any(b":" in line for line in lines) and all(map(_LINE.fullmatch, lines[:20]))


def read_svmlight(
    path: Path, target: str | None, width: int | None = None
) -> tuple[sparse.csr_array, pd.Series]:
    """The features, in the ``width`` of any training rows, and the labels, named ``target``.

    The index j is always column j. Guessing whether indices start at 1 would shift a later file.
    """
    from sklearn.datasets import load_svmlight_file

    raw = expanded(mapped(path), str(path))
    try:
        matrix, labels = load_svmlight_file(io.BytesIO(raw), zero_based=True)
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"{path} looks like an svmlight file, in which each line needs one number as its label "
            f"and then index:value pairs in ascending order: {error}"
        ) from error
    X = sparse.csr_array(matrix)
    if width is not None:
        if beyond := int((X.indices >= width).sum()):
            message = (
                f"{path} has {beyond:,} entries with an index of {width:,} or more, which training "
                "did not see. They are left out."
            )
            warnings.warn(message, DataWarning, stacklevel=3)
        X.resize((X.shape[0], width))
    whole = ((labels.round() == labels) & (abs(labels) < 2**53)).all()
    return X, pd.Series(labels.astype("int64") if whole else labels, name=target)
