"""The benchmarks of ``make gpu`` run, at a size that measures nothing."""

import runpy
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.mark.cuda
# The peers warn of their loose settings, and Lightning gives advice on a plain DataLoader.
@pytest.mark.filterwarnings("ignore")
def test_the_gpu_suite_prints_one_table_with_its_goals(monkeypatch, capsys):
    monkeypatch.syspath_prepend(BENCHMARKS)
    main = runpy.run_path(str(BENCHMARKS / "run.py"))["main"]
    assert main(["--suite", "gpu", "--size", "small"]) == 0
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")]
        for line in capsys.readouterr().out.strip().splitlines()
    )
    goals = {row[header.index("Case")]: row[header.index("Goal")] for row in rows}
    assert goals == {
        "one_network": "5", "stacked_networks": "100",
        "ols": "10", "ols_against_ridge": "1", "logistic": "10",
    }  # fmt: skip
