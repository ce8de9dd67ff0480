"""Rows and code that were seen before are recognized, and others are not."""

from types import ModuleType, SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from predlearn.data.copies import are_training_rows, equal_rows
from predlearn.fingerprint import state_of


@pytest.mark.parametrize("columns", [1, 2, 65, 66, 130])
def test_equal_rows_are_those_that_agree_in_every_column(columns):
    table = np.zeros((columns + 2, columns))
    table[:columns], table[-1] = np.eye(columns), -0.0
    for given in (table, pd.DataFrame(table)):
        codes = equal_rows(given, np.zeros(len(table)))
        assert codes.tolist() == [*range(columns + 1), columns]


@pytest.mark.parametrize("distinct", [2, 50, 500, 10**9])
def test_rows_that_repeat_by_chance_are_no_training_rows(distinct):
    samples = np.random.default_rng(0).integers(distinct, size=(20, 2, 300))
    assert not any(are_training_rows(training, new) for training, new in samples)


def test_a_tenth_of_training_rows_is_noticed():
    assert are_training_rows(np.arange(1000), np.arange(980, 1180))


def test_a_setting_counts_where_the_code_assigns_an_attribute_of_the_same_name():
    config = ModuleType("config")
    config.inner = ModuleType("config.inner")

    def read():
        copy = SimpleNamespace()
        copy.power = config.inner.power

    config.inner.power = 2
    before = state_of(read).digest
    config.inner.power = 3
    assert state_of(read).digest != before
