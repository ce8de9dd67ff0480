"""Columns from files and frames, through ``fit``, ``predlearn run`` and ``predlearn predict``."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import predlearn as pr
from predlearn import cli
from predlearn.reporting import report
from predlearn.studies.running import execution

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "day": pd.Timestamp(2020, 1, 1) + pd.to_timedelta(np.arange(40) * 9, "D"),
        "gene": np.tile(["AA", "Aa", "aa", "Aa"], 10),
        "smoker": np.tile(["Yes", "No", "No", "Yes", "No"], 8),
        "dose": RANDOM.uniform(1, 9, 40).round(2),
    }
)
Y = (
    np.arange(40) * 9
    + 10 * (TABLE["gene"] == "Aa")
    + 5 * (TABLE["smoker"] == "Yes")
    + TABLE["dose"]
).rename("y")
PRINTED = pytest.mark.filterwarnings("always::predlearn.DataWarning")
MODEL = "runs/s/models/m.safetensors"


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "render", lambda study, *_: study.verdict)
    TABLE.assign(y=Y).to_csv("t.csv", index=False)
    data = {"path": "t.csv", "target": "y", "case": "keep"}
    Path("s.yaml").write_text(
        json.dumps({"data": data, "split": {"folds": 2}, "models": {"m": {}}})
    )

    def command(*arguments, status=0):
        with pytest.raises(SystemExit) as ending:
            cli.main(list(arguments))
        printed = capsys.readouterr()
        assert ending.value.code == status, printed.err
        return printed

    return command


def predicted(command, text, *options, model=MODEL):
    Path("new.csv").write_text(text)
    printed = command("predict", model, "new.csv", *options)
    return pd.read_csv(io.StringIO(printed.out))["prediction"].tolist(), printed.err


def test_what_decided_the_training_file_decides_a_later_one(command):
    TABLE.assign(y=Y).to_csv(
        "t.csv", sep=";", decimal=",", date_format="%d/%m/%Y", encoding="cp1252"
    )
    command("run", "s.yaml")
    new = "Dose;DAY;gene;smoker;note\n1,234;02/01/2020;Aa;Yes;?\n2;02/01/2020;AA;No;?\n"
    assert predicted(command, new) == (pytest.approx([1 + 10 + 5 + 1.234, 3]), "")
    assert predicted(command, new, "--date-order", "mdy")[0][1] == pytest.approx(33)
    plain = "dose,day,gene,smoker\n1.234,2020-01-02,AA,No\n"
    assert predicted(command, plain)[0] == pytest.approx([2.234])


def test_a_clean_training_file_decides_nothing(command):
    command("run", "s.yaml")
    new = "dose;day;gene;smoker\n1,234;02/01/2020;AA;No\n"
    Path("new.csv").write_text(new)
    assert "--date-order" in command("predict", MODEL, "new.csv", status=2).err
    assert "--decimal" in command("predict", MODEL, "new.csv", "--date-order", "dmy", status=2).err
    options = ["--decimal", ",", "--date-order", "dmy"]
    assert predicted(command, new, *options)[0] == pytest.approx([2.234])


def test_options_of_predict_say_where_the_table_is(command):
    pr.OLS().fit(pd.DataFrame({"a": [0, 1, 0], "g": ["AA", "AA", "bb"]}), [0, 3, 5]).save("m")
    options = ["--separator", "|", "--header-row", "3", "--gap", "x", "--case", "merge"]
    new = "a,g\n0,bb\na|g\nx|Aa\n"
    assert predicted(command, new, *options, model="m") == (pytest.approx([1]), "")
    with pd.ExcelWriter("new.xlsx") as book:
        for value in (1, 2):
            pd.DataFrame({"a": [value], "g": "AA"}).to_excel(book, sheet_name=f"s{value}")
    printed = command("predict", "m", "new.xlsx", "--sheet", "s2").out
    assert float(printed.split()[1]) == pytest.approx(6)


def test_names_serve_the_training_test_and_prediction_files(command):
    table = TABLE.assign(y=Y)
    table[:30].to_csv("t.csv", index=False, header=False)
    table[30:].to_csv("test.csv", index=False, header=False)
    assert "no header" in command("run", "s.yaml", status=2).err
    names = "data.names=[day, gene, smoker, dose, y]"
    printed = command("run", "s.yaml", names, "split={test_path: test.csv}").out
    assert "30 training and 10 test rows" in printed
    new = "2,2020-01-02,AA,No\n3,2020-01-02,Aa,No\n"
    assert predicted(command, new, "--names", "dose,day,gene,smoker")[0] == pytest.approx([3, 14])
    assert "--names" in command("predict", MODEL, "new.csv", status=2).err


@pytest.mark.parametrize("hypothesis", ["linear", {"basis": {"terms": ["size"]}}])
def test_an_ordered_categorical_sets_the_reference_level(hypothesis):
    size = pd.Categorical(["low", "mid", "high"] * 2, ["none", "low", "mid", "high"], ordered=True)
    model = pr.ERM(hypothesis, penalty=None).fit(pd.DataFrame({"size": size}), [1, 3, 7] * 2)
    assert list(model.terms_) == ["size[mid]", "size[high]"]
    np.testing.assert_allclose([model.intercept_, *model.coef_], [1, 2, 6])
    listed = pr.OLS(categorical={"size": ["mid", "low", "high"]})
    assert listed.fit(pd.DataFrame({"size": size}), [1, 3, 7] * 2).intercept_ == pytest.approx(3)


def test_a_frame_in_another_spelling_is_not_matched_in_silence():
    model = pr.OLS().fit(pd.DataFrame({"g": ["Shh", "north"] * 2}), [0, 4] * 2)
    with pytest.warns(pr.DataWarning, match="'North' counts as 'north'"):
        assert model.predict(pd.DataFrame({"g": ["North"]})) == pytest.approx(4)
    with pytest.warns(pr.DataWarning, match="did not see: 'SHH'"):
        assert model.predict(pd.DataFrame({"g": ["SHH"]})) == pytest.approx(2)


def test_version_and_jobs(command, monkeypatch):
    asked, in_workers = [], execution.in_workers

    def in_this_process(work, batches, jobs):
        asked.append(jobs)
        return in_workers(work, batches, 1)

    monkeypatch.setattr(execution, "in_workers", in_this_process)
    command("run", "s.yaml", "--jobs", "3")
    assert asked == [3]
    assert command("--version").out == f"predlearn {pr.__version__}\n"
    assert "--jobs" in command("run", "s.yaml", "--jobs", "0", status=2).err


def test_merged_levels_and_gap_markers_carry_over(command):
    command("run", "s.yaml", "data.case=merge", "data.gaps=[-999]")
    new = "dose,day,gene,smoker\n-999,2020-01-02,aA,No\n,2020-01-02,AA,No\n"
    (first, second), notices = predicted(command, new)
    assert first == second and not notices


@PRINTED
def test_each_row_gets_a_prediction(command):
    pr.OLS().fit(pd.DataFrame({"a": [0, 1, 2, 1], "b": [0, 1, 0, 3]}), [0, 11, 2, 31]).save("two")
    values, notices = predicted(command, "a,b\n1,0\n,\n\nNA,0\n2,?\n,\n", model="two")
    assert values == pytest.approx([1, 11, 1, 12, 11]) and "empty in rows 3, 7" in notices
    pr.OLS().fit(pd.DataFrame({"a": [0, 1, 2]}), [0, 2, 4]).save("one")
    assert predicted(command, 'a\n3\n\n5\n""\n', model="one")[0] == pytest.approx([6, 2, 10, 2])
    Path("new.csv").write_text("a\nx\n")
    assert "'x' in row 2" in command("predict", "one", "new.csv", status=2).err
    assert "'b', which was used in training" in command("predict", "two", "new.csv", status=2).err
    assert "needs a table" in command("predict", "one", ".", status=2).err


def test_levels_that_were_numbers_truths_or_gaps_match_their_other_spellings(command):
    X = pd.DataFrame(
        {
            "n": [1.5, 2, 2, 1.5, 2],
            "t": [True, True, False, False, True],
            "g": ["a", "a", "a", None, None],
        }
    )
    model = pr.OLS(categorical=["N"]).fit(X, [1, 2, 4, 8, 7])
    model.save("m")
    values, notices = predicted(command, "n;t;g\n1,50;FALSE;NA\n2;true;a\n", model="m")
    assert values == pytest.approx(model.predict(X.iloc[[3, 1]])) and not notices


@PRINTED
def test_run_leaves_out_and_counts_rows_without_a_target_and_empty_columns(command):
    TABLE.assign(y=Y.mask(Y.index < 3), notes="").to_excel("t.xlsx", index=False)
    notices = command("run", "s.yaml", "data.path=t.xlsx", "data.target=Y", "data.drop=Smoker").err
    assert "3 row(s) have no target" in notices and "'notes' is empty" in notices
    assert list(pr.load(MODEL).feature_names_in_) == ["day", "gene", "dose"]


def test_run_names_the_files_row_of_a_stray_word_unless_the_column_is_categorical(command):
    TABLE.assign(y=Y, size=[*np.arange(39) % 8, "8+"]).to_csv("t.csv", index=False)
    assert "'size' has '8+' in row 41" in command("run", "s.yaml", status=2).err
    command("run", "s.yaml", "models.m.categorical=[size]")
    assert "size[8+]" in pr.load(MODEL).terms_


def test_a_test_sheet_is_read_like_the_training_sheet(command):
    table = TABLE.assign(y=Y, day=TABLE["day"].dt.strftime("%m/%d/%Y"))
    with pd.ExcelWriter("t.xlsx") as book:
        table.to_excel(book, sheet_name="train")
        table.iloc[[1, 4]].rename(columns=str.upper).to_excel(book, sheet_name="test")
    changes = ["data.path=t.xlsx", "data.sheet=train", "split={test_path: t.xlsx, test_sheet: 2}"]
    command("run", "s.yaml", *changes)
    assert pr.load_study("runs/s").table.loc["m", "rmse"] < 1e-8


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y"])
def test_dates_as_text_in_a_frame_fit_and_predict_as_dates(form, tmp_path):
    text = TABLE.assign(day=TABLE["day"].dt.strftime(form))
    pr.OLS().fit(text, Y).save(tmp_path / "m")
    model = pr.load(tmp_path / "m")
    for rows in (text, text.iloc[[1]], TABLE, TABLE.assign(day=TABLE["day"].dt.date)):
        np.testing.assert_allclose(model.predict(rows), Y[rows.index], atol=1e-8)


def test_unclear_dates_in_a_frame_are_refused():
    model = pr.OLS().fit(TABLE, Y)
    for day, message in [("03/04/2020", "order of day and month"), (43831, "must hold dates")]:
        with pytest.raises(pr.InputError, match=message):
            model.predict(TABLE.assign(day=day))
    with pytest.raises(pr.InputError, match="data row 3 has 'soon'"):
        pr.OLS().fit(TABLE.assign(day=TABLE["day"].astype(str).mask(TABLE.index == 2, "soon")), Y)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([f"id{i}" for i in range(30)], "identifier or free text"),
        ([f"note {i}" if i < 60 else None for i in range(300)], "identifier or free text"),
        ([0.5, 1.5, "oops", 2.5], "data row 3 has 'oops'"),
        ([f"{i}.5" for i in range(9)], "numbers as text"),
    ],
    ids=["identifier", "free text", "stray word", "numbers as text"],
)
def test_false_categories_are_refused(values, message):
    with pytest.raises(pr.InputError, match=message):
        pr.OLS().fit(pd.DataFrame({"x": values}), np.arange(len(values)))


def test_in_a_fold_a_stray_word_is_placed_by_its_index():
    X = pd.DataFrame({"x": [*np.arange(30) / 4, "oops"]})
    with pytest.raises(pr.InputError, match=r"(index 30|data row 31) has 'oops'"):
        pr.compare({"m": pr.OLS()}, X, np.arange(31))
