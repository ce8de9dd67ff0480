"""Files as people save them give the clean file's table, or a message and a setting."""

import bz2
import datetime
import gzip
import io
import lzma
import warnings
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import predlearn as pr

HEADER = ["day", "site", "drug", "dose", "count", "y"]
ROWS = [
    ["2020-01-31", "Zürich", "None", "1234.5", "1200", "0.25"],
    ["2020-04-03", "Lyon, Est", "A", "-2.25", "7", "1.5"],
    ["2021-12-01", "Zürich", "None", "", "35000", "-3.125"],
    ["", "Bern", "B", "1000000.75", "12", "4.0"],
]
CLEAN = pd.DataFrame(
    {
        "day": pd.to_datetime(["2020-01-31", "2020-04-03", "2021-12-01", None]).as_unit("us"),
        "site": ["Zürich", "Lyon, Est", "Zürich", "Bern"],
        "drug": ["None", "A", "None", "B"],
        "dose": [1234.5, -2.25, np.nan, 1000000.75],
        "count": [1200, 7, 35000, 12],
        "y": [0.25, 1.5, -3.125, 4.0],
    }
)


def written(separator=",", header=HEADER, rows=ROWS, **columns):
    rows = (
        [
            [columns[n][i] if n in columns else c for n, c in zip(HEADER, row, strict=True)]
            for i, row in enumerate(rows)
        ]
        if columns
        else rows
    )
    quoted = [[f'"{c}"' if separator in c else c for c in row] for row in [header, *rows]]
    return "".join(separator.join(row) + "\n" for row in quoted)


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def stata(frame, **options):
    content = io.BytesIO()
    frame.to_stata(content, **options)
    return content.getvalue()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("tables") / "table"

    def read(content, *target, **options):
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return pr.read_table(file, *target, **options)

    return read


TEXT = written()
CELLS = [HEADER, *CLEAN.astype(object).where(CLEAN.notna(), None).to_numpy().tolist()]
EUROPEAN = {
    "dose": ["1.234,5", "-2,25", "", "1.000.000,75"],
    "count": ["1.200", "7", "35.000", "12"],
    "y": ["0,25", "1,5", "-3,125", "4"],
}
ARFF = """% A trial

@RELATION trial
@attribute day date "yyyy-MM-dd"
@attribute site {Zürich, 'Lyon, Est', Bern}
@attribute\t'drug'\tstring
@attribute dose real
@attribute count integer
@attribute y NUMERIC
@data
2020-01-31,Zürich,None,1234.5,1200,0.25
% A remark
2020-04-03,'Lyon, Est',A,-2.25,7,1.5
2021-12-01, Zürich, None, ?, 35000, -3.125
?,Bern,B,1000000.75,12,4
"""
SAME = {
    "clean": TEXT,
    **{f"separator {mark!r}": written(mark) for mark in "\t;|"},
    "spaces": written(" ", rows=[[cell or "NA" for cell in row] for row in ROWS]),
    "sep line": "sep=;\n" + written(";"),
    **{name: TEXT.encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")},
    **{m.__name__: m.compress(TEXT.encode()) for m in (gzip, bz2, lzma)},
    "windows": TEXT.replace("\n", "\r\n"),
    "old mac": TEXT.replace("\n", "\r"),
    "decimal comma": written(";", **EUROPEAN),
    "decimal comma in quotes": written(**EUROPEAN | {"count": ["1200", "7", "35000", "12"]}),
    "thousands": written(
        dose=["1,234.5", "-2.25", "", "1,000,000.75"], count=["1,200", "7", "35,000", "12"]
    ),
    "spaced thousands": written(dose=["1\xa0234.5", "\u22122.25", "", "1'000'000.75"]),
    "money": written(dose=["$1,234.50", "($2.25)", "", "$1,000,000.75"]),
    "percent": written(y=["25%", "150%", "-312.5%", "400 %"]),
    "markers": written(
        dose=["1234.5", "-2.25", "?", "1000000.75"], day=[*(r[0] for r in ROWS[:3]), "N/A"]
    ),
    "day first": written(day=["31/01/2020", "03/04/2020", "01/12/2021", ""]),
    "month first": written(day=["1/31/20", "4/3/20", "12/1/21", ""]),
    "dots": written(day=["31.01.2020", "3.4.2020", "01.12.2021", "-"]),
    "month names": written(day=["31-Jan-20", "April 3rd, 2020", "01DEC2021", ""]),
    "title": "Trial of 2020, final\n\n" + TEXT,
    "title like the target": "y,,,,,\n,,,,,\n" + TEXT,
    "comments": "# Exported: 2024-01-01\n# a, b, c, d, e, f\n" + TEXT,
    "details": "Instrument,X1\nRuns,4\nOperator,Kim\n" + TEXT,
    "two rows of names": "Where,,,What,,\n" + TEXT,
    "empty rows": TEXT.replace("\n2021", "\n\n  \n,,,,,\n2021") + ",,,,,\n\n",
    "empty columns": written(header=["", *HEADER, ""], rows=[["", *row, ""] for row in ROWS]),
    "trailing comma": written(rows=[[*row, ""] for row in ROWS]),
    "padding": written(
        header=[f" {n} " for n in HEADER],
        site=[" Zürich", "Lyon, Est ", "Zu\u0308rich\xa0", "Bern"],
    ),
    "spaces after commas": written(";").replace("Lyon, Est", '"Lyon, Est"').replace(";", ", "),
    "minus after a fraction": written(dose=["1234.5", "2.25-", "", "1000000.75"]),
    "comma after the names": written(header=[*HEADER, ""]),
    "stata": stata(CLEAN),
    "stata 14": stata(CLEAN.astype({"drug": "category"}), version=118),
    "arff": ARFF.encode(),
    "arff from windows": ARFF.replace("\n", "\r\n").encode("cp1252"),
    "xls": (Path(__file__).parents[1] / "fixtures" / "trial.xls").read_bytes(),
    "pandas index": CLEAN.to_csv(),
    "pandas index twice": CLEAN.reset_index(names="Unnamed: 0").to_csv(),
    "R index": written(header=["", *HEADER], rows=[[f"car {i}", *r] for i, r in enumerate(ROWS)]),
    "R index, no name": written("\t", rows=[[str(i + 1), *r] for i, r in enumerate(ROWS)]),
    "workbook": workbook(data=CELLS),
    "workbook of text": workbook(data=[HEADER, *ROWS]),
    "workbook with notes": workbook(
        notes=[["About y"]], data=[["Title"], [], *([None, *r] for r in CELLS)]
    ),
    "parquet": CLEAN.set_axis([5, 9, 7, 1]).to_parquet(),
    "parquet with categories": CLEAN.astype({"site": "category"}).to_parquet(),
}


@pytest.mark.parametrize("form", SAME)
def test_each_form_gives_the_clean_table(read, form):
    X, y = read(SAME[form], "y")
    stored = {"stata": "int32", "arff": "float64"}
    clean = CLEAN.astype({"count": stored.get(form.split()[0], "int64")})
    pd.testing.assert_frame_equal(X.assign(y=y), clean)
    pd.testing.assert_frame_equal(read(SAME[form]), clean)


@pytest.mark.parametrize(
    ("content", "notice"),
    [
        (written(rows=[["", "", "", "mg", "1/ml", "[s]"], *ROWS]), "row 2 holds units"),
        (TEXT + "Total,,,1001233,36219,2.625\n", "totals or notes in row 6"),
        (TEXT + "\nSource: the lab\n", "totals or notes in row 7"),
        (written(y=["0.25 kg", "1.5 kg", "-3.125 kg", "4 kg"]), "numbers of 'kg'"),
        (workbook(data=CELLS, copy=CELLS), "'copy' would fit too"),
        (written(site=["Zürich", "Lyon, Est", "zürich", "Bern"]), "'zürich' counts as 'Zürich'"),
    ],
    ids=["units", "totals", "note", "units in cells", "two sheets", "case of a level"],
)
def test_what_is_left_out_is_reported(read, content, notice):
    with pytest.warns(pr.DataWarning, match=notice):
        pd.testing.assert_frame_equal(read(content), CLEAN)


def test_a_firm_called_total_stays(read):
    assert list(read("firm,y\nShell,3\nEni,4\nBP,9\nTotal,5\n")["y"]) == [3, 4, 9, 5]


@pytest.mark.parametrize(
    ("content", "message", "choices"),
    [
        (
            'x,y\n"1,234",1\n5,2\n',
            "'1,234' in row 2.*decimal",
            {"decimal": {".": 1234, ",": 1.234}},
        ),
        ("x;y\n1.234;1\n5;2\n", "'1.234' in row 2.*decimal", {"decimal": {".": 1.234, ",": 1234}}),
        (
            "x,y\n03/04/2020,1\n05/06/2020,2\n",
            "2020-04-03 or 2020-03-04.*date_order",
            {"date_order": {"dmy": pd.Timestamp(2020, 4, 3), "mdy": pd.Timestamp(2020, 3, 4)}},
        ),
        (
            "x,y\nAa,1\nAA,2\nAA,3\n",
            "'Aa' in row 2.*case=",
            {"case": {"keep": "Aa", "merge": "AA"}},
        ),
        ("x,y\nAabb,1\nAABB,2\nAABB,3\n", "case=", {"case": {"keep": "Aabb", "merge": "AABB"}}),
    ],
)
def test_a_setting_decides_what_is_ambiguous(read, content, message, choices):
    with pytest.raises(pr.InputError, match=message):
        read(content, "y")
    [(name, meanings)] = choices.items()
    for value, meant in meanings.items():
        assert read(content, **{name: value})["x"][0] == meant
    assert list(read(content, drop="x")) == ["y"]


def test_other_columns_decide_what_one_leaves_open(read):
    table = read("a;b;c;d\n1.234;0,5;03/04/2020;04/13/2020\n", features=["a", "c"])
    assert table.iloc[0].tolist() == [1234, pd.Timestamp(2020, 3, 4)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.234", "5.678"], [1.234, 5.678]),
        (["01234", "10115"], ["01234", "10115"]),
        (["NA", "EU", "None"], ["NA", "EU", "None"]),
        (["0", "1", "2", "3+", "3+"], ["0", "1", "2", "3+", "3+"]),
        (["1.2.3", "1.2.10"], ["1.2.3", "1.2.10"]),
        (["2011-12", "2012-13", "2010-11"], ["2011-12", "2012-13", "2010-11"]),
        (["1,5", "2,25", "3"], [1.5, 2.25, 3]),
        (
            ["2020-01-01T10:00:00+02:00", "1 Jan 2020 8:00 AM"],
            [pd.Timestamp("2020-01-01 08:00")] * 2,
        ),
        (["12:30 am", "12:30 pm"], ["12:30 am", "12:30 pm"]),
        ([f"2020010{day}" for day in range(1, 6)], list(pd.date_range("2020-01-01", periods=5))),
    ],
)
def test_one_column(read, cells, expected):
    assert read("\n".join(["x", *cells]))["x"].tolist() == expected


def test_a_late_cell_decides_the_type(read):
    start = "x,y\n" + "".join(f"{i},1\n" for i in range(3000))
    assert read(start + "60.5,1\nNA,1\n")["x"].iloc[-2] == 60.5
    with pytest.raises(pr.InputError, match=r"'x' has 'oops' in row 3003 \(data row 3001\)"):
        read(start + "\noops,1\n")
    assert read(start + "oops,1\n-999.0,1\n", gaps=["oops", -999])["x"].isna().sum() == 2
    assert read(start + "oops,1\n", types={"X": "text"})["X"].iloc[-1] == "oops"


def test_what_a_parsers_types_would_hide_is_kept(read):
    start = "x,y\n" + "".join(f"{10_000 + i},1.234\n" for i in range(5000))
    assert read(start + "01234,1.5\n")["x"].iloc[-1] == "01234"
    assert read(start + "0.5,1.5\n")["x"].iloc[-1] == 0.5
    assert read(start, types={"y": "text"}, drop="x")["y"][0] == "1.234"
    assert len(read(start + "NA,NA\n,\n5,6\n")) == 5002


def test_a_workbooks_numbers_ignore_the_decimal_setting(read):
    rows = [
        ["x", "z", "day"],
        [1.234, 1.234, datetime.date(2020, 1, 2)],
        ["1.234", 2, "13/01/2020"],
    ]
    table = read(workbook(data=rows), decimal=",")
    assert table["x"].tolist() == [1.234, 1234] and table["z"].tolist() == [1.234, 2]
    assert table["day"].dt.day.tolist() == [2, 13]


def test_empty_rows_of_a_sheet_to_predict_from_are_reported(read):
    book = workbook(data=[*CELLS[:3], [], *CELLS[3:]])
    with pytest.warns(pr.DataWarning, match="below row 3"):
        pd.testing.assert_frame_equal(read(book, like=CLEAN), CLEAN)


def test_years_may_name_columns(read):
    assert list(read("x,2019,2020\na,1,2\nb,3,4\n")) == ["x", "2019", "2020"]


def test_sheets_and_header_rows_can_be_chosen(read):
    book = workbook(a=[["x"], [1]], b=[["x", "z"], [400, 500], [2, 3]])
    assert read(book, sheet="A")["x"].tolist() == [1]
    assert read(book, sheet=2, header_row=2).to_dict("list") == {"400": [2], "500": [3]}


def test_a_name_may_be_asked_for_in_another_case(read):
    X, y = read("Body Mass,Y,x,X\n1,2,3,4\n", "y", features=["body_mass", "X"])
    assert (X.to_dict("list"), y.name) == ({"body_mass": [1], "X": [4]}, "y")


def test_line_breaks_in_quotes_and_short_rows(read):
    with pytest.warns(pr.DataWarning, match="end of row 4"):
        table = read('a,b,c\n1,"two\nlines",3\n4,x\n5,y,6\n')
    assert table["b"].tolist() == ["two\nlines", "x", "y"] and np.isnan(table["c"][1])


def test_na_in_a_target_of_labels_is_a_gap_unless_it_is_a_code(read):
    with pytest.warns(pr.DataWarning, match="'NA' in the target"):
        assert read("x,y\n1,yes\n2,NA\n3,None\n", "y")[1].isna().tolist() == [False, True, False]
    assert read("x,y\n1,EU\n2,NA\n", "y")[1].tolist() == ["EU", "NA"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "no rows"),
        ("x,y,x\n1,2,3\n", "more than one column named 'x'"),
        ("x,z\n1,2\n", "no target column 'y'"),
        ("5.1,3.5\n4.9,3.0\n", "no header"),
        ("x,y\n1,2\n1,5,2\n3,4\n4,5\n", "row 3 has 3 cells"),
        ("x,y\n1,5,2\n2,5,3\n1,25,4\n", "row 2 has 3 cells"),
        ('y,x\n1,a\n2,"b\n3,c\n4,d\n', "row 3 opens a quote"),
        ("x,y\n2020-01-01,1\n2020-02-30,2\n2020-03-01,3\n", "'2020-02-30' in row 3"),
        ("x,y\n13/01/2020,1\n14/01/2020,1\n01/13/2020,2\n", "'01/13/2020' in row 4"),
        ("x,y\n1,1\n2,1\nthree,1\n1,2\n", "'three' in row 4"),
        ("x,y\n1.5,1\n<0.1,1\n2.5,1\n<0.1,2\n3.5,1\n", "'<0.1' in row 3"),
        (bytes(range(1, 30)) * 9, "not a table"),
        (SAME["gzip"][:-20], "cut short"),
        (SAME["workbook"][:-200], "cut short"),
        (SAME["parquet"][:-20], "cut short"),
        (SAME["xls"][:1500], "cut short"),
        (SAME["stata"][:-20], "Stata file that cannot be read"),
        (ARFF.replace("Bern,B", "Basel,B"), "ARFF file that cannot be read.*Basel"),
        (pd.DataFrame({"x": [[1]], "y": 1}).to_parquet(), "not numbers, dates or text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "binary",
)
def test_a_fault_is_named(read, content, message):
    with pytest.raises(pr.InputError, match=message):
        read(content, "y")


def answers_or_refuses(read, content, *target, **options):
    with warnings.catch_warnings(action="ignore", category=pr.DataWarning):
        try:
            result = read(content, *target, **options)
        except pr.InputError as error:
            assert "table" in str(error)
        else:
            table = result[0] if target else result
            assert len(table) > 0 and table.columns.is_unique


PIECES = [
    *',,,;;\t| \n\n\n\r""#-.y1',
    "1,5",
    "1.234",
    "NA",
    "03/04/20",
    "é",
    "\0",
    "Total",
    "kg",
    "%",
]
VALUES = ["", "1", "007", "1.234", "1,234", "2,5", "(3)", "5 kg", "$4", "inf"]
VALUES += ["1e999", "NA", "None", "AA", "Aa", "y", "03/04/20", "31.01.2020"]
VALUES += ["2020-13-01", "20200101", "Total", "\u0663", "9" * 30]
OPTIONS = [{}, {}, {"decimal": ","}, {"date_order": "ymd"}, {"gaps": ["1"]}, {"header_row": 2}]
OPTIONS += [{"types": {"y": kind}} for kind in ("number", "date", "text")]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=40), st.sampled_from([(), ("y",)]))
def test_any_text_gives_a_table_or_the_librarys_error(read, pieces, target):
    answers_or_refuses(read, "".join(pieces), *target)


@settings(max_examples=200)
@given(
    st.lists(st.lists(st.sampled_from(VALUES), min_size=2, max_size=2), max_size=7),
    st.sampled_from(",;"),
    st.sampled_from(OPTIONS),
)
def test_any_cells_give_a_table_or_the_librarys_error(read, rows, separator, options):
    answers_or_refuses(read, written(separator, ["x", "y"], rows), "y", **options)


@settings(max_examples=100)
@given(
    st.sampled_from(["workbook", "parquet", "gzip", "utf-16", "stata", "stata 14", "arff"]),
    st.floats(0, 1),
    st.binary(max_size=4),
)
def test_any_damage_gives_a_table_or_the_librarys_error(read, form, share, noise):
    place = int(share * len(SAME[form]))
    answers_or_refuses(read, SAME[form][:place] + noise + SAME[form][place + len(noise) :])


@given(
    st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=8),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.sampled_from(",;\t"),
)
def test_numbers_survive_any_convention(read, numbers, marks, separator):
    texts = [f"{number:,.2f}".translate(str.maketrans(",.", marks)) for number in numbers]
    X, _ = read(written(separator, ["x", "y"], [[text, "1"] for text in texts]), "y")
    assert X["x"].tolist() == [float(f"{number:.2f}") for number in numbers]


@given(
    st.lists(
        st.dates(datetime.date(1900, 1, 1), datetime.date(2099, 1, 1)), min_size=1, max_size=5
    ),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%a, %B %d, %Y"]),
)
def test_dates_are_read_rightly_or_called_ambiguous(read, dates, form):
    content = written(";", ["x", "y"], [[date.strftime(form), "1"] for date in dates])
    try:
        table = read(content)
    except pr.InputError as error:
        assert "date_order" in str(error) and max(date.day for date in dates) <= 12
        table = read(content, date_order="dmy" if form[1] == "d" else "mdy")
    assert table["x"].dt.date.tolist() == dates


@pytest.mark.parametrize("separator", [" ", "\t"])
@pytest.mark.parametrize("numbers", [["7"], ["9", "2", "5"]])
@pytest.mark.parametrize("names", [["site"], ["site", "dose"]])
def test_rows_sampled_in_r_keep_their_columns(tmp_path, separator, numbers, names):
    rows = [[f'"{number}"', '"Lyon, Est"', "1,5"][: len(names) + 1] for number in numbers]
    path = tmp_path / "sample.txt"
    path.write_text("\n".join(map(separator.join, [[f'"{name}"' for name in names], *rows])))
    clean = pd.DataFrame({"site": ["Lyon, Est"] * len(numbers), "dose": 1.5})
    pd.testing.assert_frame_equal(pr.read_table(path), clean[names])


@pytest.mark.parametrize("last", ["Average,2", "Average,", "Average"])
@pytest.mark.filterwarnings("ignore:.*cells are missing")
def test_a_training_level_is_no_total_or_note(tmp_path, last):
    train = pd.DataFrame({"rating": ["Good", "Poor", "Average"], "rooms": [1, 2, 3]})
    path = tmp_path / "new.csv"
    path.write_text(f"rating,rooms\nGood,1\nPoor,3\n{last}\n")
    assert list(pr.read_table(path, like=train)["rating"]) == ["Good", "Poor", "Average"]


def test_a_first_name_may_begin_with_a_number_sign(tmp_path):
    path = tmp_path / "flats.csv"
    path.write_text("# of rooms,y\n1,2\n3,4\n")
    assert list(pr.read_table(path)) == ["# of rooms", "y"]
    path.write_text("# rooms,y\n1,2\n3,4\n")
    assert list(pr.read_table(path, target="# rooms")[1]) == [1, 3]


def test_seasons_that_could_be_months_are_levels(tmp_path):
    path = tmp_path / "league.csv"
    path.write_text("season,month\n2009/10,2009/10\n2010/11,2009/11\n")
    table = pr.read_table(path)
    assert list(table["season"]) == ["2009/10", "2010/11"]
    assert list(table["month"].dt.month) == [10, 11]


def test_a_table_of_text_loses_no_row_in_silence(tmp_path):
    path = tmp_path / "answers.csv"
    path.write_text("site,,answer\nBern,old,yes\nLyon,new,no\nChur,new,no\n")
    with pytest.warns(UserWarning, match="leaves out row 1"):
        pr.read_table(path)


def test_empty_cells_are_the_gaps_that_r_wrote_in_training(tmp_path):
    path = tmp_path / "new.csv"
    path.write_text("site,region,dose\n,,1\n")
    train = pd.DataFrame({"site": ["Bern", "NA"], "region": ["EU", "NA"]})
    with pytest.warns(UserWarning, match="'site' count as the training level 'NA'"):
        new = pr.read_table(path, like=train)
    assert new["site"][0] == "NA" and pd.isna(new["region"][0])


def test_an_index_of_dates_is_not_left_out_silently(tmp_path):
    (tmp_path / "t.csv").write_text(",a,b\n2020-01-01,1,2\n2020-01-02,3,5\n")
    with pytest.warns(pr.DataWarning, match="To use its dates"):
        assert list(pr.read_table(tmp_path / "t.csv")) == ["a", "b"]
