"""The summary of the main benchmarks says what the timings say."""

import importlib
from pathlib import Path


def test_the_summary_has_the_geometric_mean_and_ranks_by_seconds_lost(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    table = importlib.import_module("main_table")
    seconds = [
        ("ols", "small", 0.002, 0.0002), ("ols", "large", 0.1, 3.2),
        ("predict_mlp", "large", 0.1, 0.05), ("command_run", "small", 2.0, 1.8),
    ]  # fmt: skip
    text = table.main_table(
        [
            table.Outcome(name, size, (1000, 5), *(table.Run("peer", s, 0, None, "") for s in both))
            for name, size, *both in seconds
        ]
    )
    assert "| `ols` | 1,000 x 5 | 2.00 | **0.10** | 1,000 x 5 | 100 | **32.0** | peer |" in text
    assert "### Predict" in text and "### Train a network" not in text
    summary = text.partition("### Summary")[2]
    assert "**4.00**" in summary and "Of the 3 inputs" in summary and "`ols`" not in summary
    assert summary.index("command_run") < summary.index("predict_mlp")
