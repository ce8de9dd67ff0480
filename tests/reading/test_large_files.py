"""The ways through large and wide files give what pandas reads."""

import codecs

import numpy as np
import pandas as pd
import pytest

import predlearn as pr
from predlearn.data import spilling
from predlearn.data.inputs import take_rows
from predlearn.reading import frames, regular, unpacking


def numbers(rows, columns):
    random = np.random.default_rng(0)
    values = random.normal(size=(rows, columns)).round(5)
    return pd.DataFrame(np.where(random.random(values.shape) < 0.05, np.nan, values)).add_prefix(
        "x"
    )


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr(unpacking, "_MAPPED_BYTES", 1)
    monkeypatch.setattr(regular, "pieces", lambda content, *_: unpacking.pieces(content, 500))
    monkeypatch.setattr(frames, "_BATCH_ENTRIES", 100)
    monkeypatch.setattr("predlearn.reading.threads._SMALLEST", 1)
    monkeypatch.setattr(spilling, "SPILLED_BYTES", 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_a_file_read_in_pieces(all_are_large, tmp_path, encoding):
    table = numbers(90, 4)
    table.insert(1, "site", ["Zürich", "Lyon, Est", None] * 30)
    table.insert(3, "count", np.arange(90) % 7)
    table.to_csv(tmp_path / "t.csv", index=False, encoding=encoding, lineterminator="\r\n")
    X, y = pr.read_table(tmp_path / "t.csv", "x1")
    pd.testing.assert_frame_equal(X, table.drop(columns="x1"))
    pd.testing.assert_series_equal(y, table["x1"])
    X.loc[0, "x0"] = 1.0


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_wide_file_of_fractions(all_are_large, tmp_path, end):
    table, file = numbers(30, 250), tmp_path / "t.csv"
    table.to_csv(file, index=False, lineterminator=end)
    pd.testing.assert_frame_equal(pr.read_table(file), table)
    # One row takes a cell of the next, which leaves their number the same.
    lines = file.read_text().splitlines()
    lines[28:30] = [lines[28] + ",1.5", lines[29].partition(",")[2]]
    file.write_bytes(codecs.BOM_UTF8 + end.join(lines).encode())
    with pytest.raises(pr.InputError, match="row 29 has 251 cells"):
        pr.read_table(file)


def test_a_spilled_table_gives_the_same_rows_and_study(all_are_large):
    table = numbers(60, 3).set_axis(np.arange(60) + 2)
    table.insert(1, "site", ["a", "b", "c"] * 20)
    table.attrs, rows = {"note": 1}, np.array([5, 0, 5, 59])
    on_disk = spilling.spilled(table)
    assert spilling.spilled_rows(table, rows) is None
    pd.testing.assert_frame_equal(spilling.spilled_rows(on_disk, rows), table.iloc[rows])
    assert take_rows(on_disk, rows).attrs == table.attrs
    y = np.random.default_rng(1).normal(size=60)
    scores = [pr.compare({"ols": pr.OLS()}, X, y, folds=2).scores for X in (table, on_disk)]
    pd.testing.assert_frame_equal(*scores)
