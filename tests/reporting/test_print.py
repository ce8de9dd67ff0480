"""Tables with standard errors, the report's PDFs, and the plots of sweeps and searches."""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_validate

import predlearn as pr
from predlearn.reporting import export, report, tables

AWKWARD = [r"\input{x} 50% & #1", "[a]_b^c~ $x$", "*<b>|--`", "λ ± Ω≥"]


def new_axes():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def rows():
    return pr.simulators.Linear(3).sample(200, 0)


@pytest.fixture(scope="module")
def folds(rows):
    return list(KFold(5).split(rows[0]))


@pytest.fixture(scope="module")
def study(rows, folds):
    models = {"../$a_{$": Ridge(alpha=pr.sweep([3000, 0.1, 1]))}
    return pr.compare(models, *rows, folds=folds, metric="mae", independent=True)


def test_the_standard_error_is_nadeau_and_bengios(study, rows, folds):
    scores = cross_validate(Ridge(1), *rows, cv=folds, scoring="neg_mean_absolute_error")
    found = tables.standard_errors(study, ["mae"]).loc["../$a_{$[alpha=1]", "mae"]
    assert found == pytest.approx(1.5 * stats.sem(scores["test_score"]))


def test_the_baselines_r2_is_known_better_than_its_errors_alone_would_say(study):
    # It is near 0 on any rows, as its errors are the targets' own deviations.
    errors = tables.standard_errors(study, ["r2", "rmse"]).loc["baseline"]
    assert errors["r2"] < 0.2 * 2 * errors["rmse"] / study.table.loc["baseline", "rmse"]


def test_one_test_set_has_the_standard_error_of_its_rows(rows):
    study = pr.compare({"m": pr.OLS()}, *rows, folds=[(np.arange(100), np.arange(100, 200))])
    own = study.predictions.query("model == 'm'")
    misses = (own["target"] - own["prediction"]).abs()
    found = tables.standard_errors(study, ["mae", "rmse", "r2"]).loc["m"]
    assert found["mae"] == pytest.approx(stats.sem(misses))
    rmse = study.table.loc["m", "rmse"]
    assert found["rmse"] == pytest.approx(stats.sem(misses**2) / (2 * rmse), rel=0.03)
    assert 0 < found["r2"] < 0.2


def test_the_best_and_those_not_told_apart_are_bold_and_decimals_are_even(study):
    _, *lines = tables.printed_cells(study, ["mae", "r2"])
    for column in (1, 2):
        bold = {line[0] for line in lines if line[column].bold}
        assert bold == {"../$a_{$[alpha=0.1]", "../$a_{$[alpha=1]"}
        numbers = [part for line in lines for part in line[column].split(" ± ")]
        assert len(numbers) == 8 and len({len(n.partition(".")[2]) for n in numbers}) == 1


def test_each_row_of_a_printed_frame_has_its_own_decimals():
    means = pd.DataFrame([[1234.56, 1300.2], [-0.00001, 0.5], [np.nan, np.inf]], list("uvw"))
    errors = pd.DataFrame([[31.0, 150.0], [0.0123, np.nan], [np.nan, np.nan]], list("uvw"))
    bold = means.isin([1234.56, -0.00001, np.inf])
    lines = export.printed(means, errors, bold, "markdown").splitlines()[2:]
    assert [[cell.strip() for cell in line.split("|")[2:4]] for line in lines] == [
        ["**1235 ± 31**", "1300 ± 150"], ["**0.000 ± 0.012**", "0.500"], ["undefined", "infinite"]
    ]  # fmt: skip


def awkward_table(form):
    means = pd.DataFrame(np.eye(4) - 2, AWKWARD, AWKWARD)
    return export.printed(means, means.abs() / 10, means > -2, form)


def test_names_stay_text_beside_bold_markdown():
    tokens = MarkdownIt().enable("table").parse(awkward_table("markdown"))
    parts = [part for token in tokens for part in token.children or []]
    assert {part.type for part in parts} == {"text", "strong_open", "strong_close"}
    assert [part.content for part in parts if part.content in AWKWARD] == 2 * AWKWARD


@pytest.mark.skipif(not all(map(shutil.which, ["pdflatex", "pdftotext"])), reason="needs LaTeX")
def test_latex_compiles_and_prints_the_names(tmp_path):
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}\tiny "
    (tmp_path / "t.tex").write_text(start + awkward_table("latex") + r"\end{document}", "utf-8")
    run = {"cwd": tmp_path, "check": True, "capture_output": True, "text": True}
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "t.tex"], **run)
    text = subprocess.run(["pdftotext", "-layout", "t.pdf", "-"], **run).stdout.replace(" ", "")
    assert text.count(r"\input{x}50%&#1") == text.count("<b>|--") == 2


def test_each_figure_is_a_pdf_with_the_same_bytes_and_stale_ones_go(study, rows, tmp_path):
    def written(study):
        report.write(study, tmp_path)
        return {path.name: path.read_bytes() for path in (tmp_path / "figures").iterdir()}

    small = pr.compare({"gone": pr.OLS()}, *rows, folds=2)
    first = written(small)
    assert set(first) == {"differences.pdf", "train-test.pdf", "residuals-gone.pdf"}
    assert written(small) == first and b"Date" not in first["differences.pdf"]
    (tmp_path / "figures" / "mine.pdf").write_bytes(b"%PDF mine")
    files, page = written(study), (tmp_path / "report.html").read_text("utf-8")
    assert "residuals-gone.pdf" not in files and files.pop("mine.pdf")
    assert len(files) == page.count("<img") == 6
    assert all(re.fullmatch(r"[\w-]+\.pdf", name) for name in files)


def test_the_sweep_plot_has_scikit_learns_scores_in_order(study, rows, folds):
    ax = pr.plots.sweep(study, "../$a_{$", ax=new_axes())
    options = {"cv": folds, "scoring": "neg_mean_absolute_error", "return_train_score": True}
    expected = [cross_validate(Ridge(alpha), *rows, **options) for alpha in (0.1, 1, 3000)]
    for line, part in zip(ax.lines, ["test_score", "train_score"], strict=True):
        assert list(line.get_xdata()) == [0.1, 1, 3000]
        assert line.get_ydata() == pytest.approx([-each[part].mean() for each in expected])
    assert (ax.get_xlabel(), ax.get_xscale()) == ("alpha", "log")
    with pytest.raises(pr.InputError, match="no count of parameters"):
        pr.plots.sweep(study, "../$a_{$", x="parameters")
    with pytest.raises(pr.InputError, match="swept model"):
        pr.plots.sweep(study, "baseline")


def test_a_sweep_is_plotted_against_parameters_or_names(rows):
    degrees = {"polynomial": {"degree": pr.sweep([1, 2, 3])}}
    models = {
        "two": pr.ERM(degrees, pr.sweep(["squared", "huber"])),
        "named": pr.ERM(loss=pr.sweep(["squared", "huber"])),
    }
    study = pr.compare(models, *rows, folds=2)
    ax = pr.plots.sweep(study, "two", x="parameters", ax=new_axes())
    assert [list(line.get_xdata()) for line in ax.lines] == 4 * [[4, 10, 20]]
    assert [text.get_text() for text in ax.get_legend().texts] == ["loss=squared", "loss=huber"]
    ax = pr.plots.sweep(study, "named", ax=new_axes())
    assert [text.get_text() for text in ax.get_xticklabels()] == ["loss=squared", "loss=huber"]


@pytest.mark.parametrize(("name", "log"), [("alpha", True), ("tol", False)])
def test_a_search_is_plotted_along_its_range_with_each_folds_choice(rows, name, log):
    # This solver ignores tol, so all of those trials tie.
    model = Ridge(**{name: pr.tune(low=0.1, high=100, log=log)})
    study = pr.compare({"m": model}, *rows, folds=2, inner_folds=2, trials=4)
    ax = pr.plots.tuning_curve(study, "m", curve=1, ax=new_axes())
    assert (ax.get_xlabel(), ax.get_xscale()) == (name, "log" if log else "linear")
    assert [len(line.get_xdata()) for line in ax.lines] == [4, 1, 4, 1]
    chosen = [float(record.chosen[name]) for record in study.records_of("m")]
    assert [line.get_xdata()[0] for line in ax.lines[1::2]] == pytest.approx(chosen, rel=1e-2)


def test_the_seeds_sd_is_shown(rows):
    from sklearn.tree import ExtraTreeRegressor

    study = pr.compare({"tree": ExtraTreeRegressor()}, *rows, folds=2, seeds=3)
    for cells in (tables.summary_cells(study), tables.printed_cells(study)):
        shown = {line[0]: line[cells[0].index("seed SD")] for line in cells}
        assert float(shown["tree"]) == pytest.approx(study.table.loc["tree", "seed_sd"], rel=0.1)


def test_a_model_that_is_far_ahead_does_not_read_as_zero():
    cells = export.score_cells([0.0015, 11.41], [0.0002, 0.91], [True, False])
    assert cells == ["0.0015 ± 0.0002", "11.4100 ± 0.9100"]
