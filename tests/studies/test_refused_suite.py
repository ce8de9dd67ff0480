"""A refused run does not hide the suite that its folder holds."""

import numpy as np
import pytest

import predlearn as pr
from predlearn.errors import InputError


def test_a_refused_run_keeps_the_results_and_the_config(tmp_path):
    X = np.random.default_rng(0).normal(size=(60, 3))
    given = {"linear": {}}, {"a": (X[:, 1:], X.sum(1))}
    first = pr.compare_many(*given, folds=2, out=tmp_path, config={"folds": 2})
    config = (tmp_path / "config.yaml").read_text()
    with pytest.raises(InputError, match="another config"):
        pr.compare_many(*given, folds=3, out=tmp_path, config={"folds": 3})
    assert pr.load_suite(tmp_path).table.equals(first.table)
    assert (tmp_path / "config.yaml").read_text() == config
