"""Where a guess could change a value, the reader has proof, or names the cause and the setting."""

import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

import predlearn as pr


@pytest.fixture
def read(tmp_path):
    def read(content, *target, **options):
        (tmp_path / "t").write_bytes(content.encode() if isinstance(content, str) else content)
        table = pr.read_table(tmp_path / "t", *target, **options)
        return (table[0] if target else table).to_dict("list")

    return read


def workbook(rows, *merged):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(content)
    return content.getvalue()


@pytest.mark.parametrize("separator", " \t,")
@pytest.mark.parametrize("above", ["", "Run 4 of the trial\n", "First trial\n"])
@pytest.mark.parametrize("form", ["%d", "%.18e", "%6.1f"])
def test_numpys_header_names_the_columns(read, separator, above, form):
    content, rows = io.StringIO(), [[1, 10, 3], [2, 30, 5], [3, 20, 7]]
    np.savetxt(content, rows, form, separator, header=above + separator.join("aby"))
    assert read(content.getvalue()) == {"a": [1, 2, 3], "b": [10, 30, 20], "y": [3, 5, 7]}
    assert read(content.getvalue(), "y") == {"a": [1, 2, 3], "b": [10, 30, 20]}


def test_numpys_header_may_have_commas_and_a_footer(read):
    assert read("# a, y\n1 10\n2 30\n# The end\n") == {"a": [1, 2], "y": [10, 30]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b,y\n1,2\n3,4\n", "every row has fewer cells"),
        ("body mass y\n1 2\n3 4\n", "every row has fewer cells"),
        ("a\tb\ty\nAnn Lee\t2\nBo Ek\t4\n", "every row has fewer cells"),
        ("a b y\n1 2 3\n4   6\n7 8 9\n", "row 3, and spaces do not show which"),
    ],
)
def test_short_rows_are_not_padded_where_cells_could_shift(read, content, message):
    with pytest.raises(pr.InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    "content",
    [
        "a\tb\tc\n1  2\t3\n5  6\t7\n2  9\t4",
        "a\tb\tc\n1\t2\t3\n5 6\t7\n2\t9\t4",
        "a  b\tc\n1  2\t3\n5  6\t7\n2  9\t4",
        "a b c\n1\t2\t3\n5\t6\t7\n2\t9\t4",
        "a\tb\tc\n1 2 3\n5 6 7 \n2 9 4",
    ],
)
def test_tabs_and_spaces_may_be_mixed(read, content):
    assert read(content) == {"a": [1, 5, 2], "b": [2, 6, 9], "c": [3, 7, 4]}
    assert read(content, "c") == {"a": [1, 5, 2], "b": [2, 6, 9]}


def test_spaces_within_the_cells_of_a_tab_file_stay(read):
    assert read("net pay\ty\n1 200\t3\n5 600\t7\n") == {"net pay": [1200, 5600], "y": [3, 7]}


HEADERLESS = {
    "mixed": [["red", "small", 3, "yes"], ["blue", "large", 5, "no"], ["red", "large", 4, "no"]],
    "zero": [["red", "small", 0, "yes"], ["blue", "large", 5, "no"], ["tan", "large", 4, "no"]],
    "text": [
        ["red", "big", "old", "yes"],
        ["tan", "wee", "new", "no"],
        ["red", "wee", "new", "no"],
    ],
    "counting": [[1, 2, 3, 4], [5, 6, 7, 8], [2, 2, 9, 1]],
}


@pytest.mark.parametrize("rows", HEADERLESS.values(), ids=HEADERLESS)
@pytest.mark.parametrize("separator", [",", "\t", None])
def test_a_missing_header_is_named_and_can_be_supplied(read, rows, separator):
    frame = pd.DataFrame(rows, columns=list("abcy"))
    content = (
        frame.to_csv(sep=separator, header=False, index=False) if separator else workbook(rows)
    )
    for target in ([], ["y"]):
        with pytest.raises(pr.InputError, match=r"no header.*names="):
            read(content, *target)
    assert read(content, names=list("abcy")) == frame.to_dict("list")
    for wrong in ("abc", "abcde"):
        with pytest.raises(pr.InputError, match="names"):
            read(content, names=list(wrong))


def test_names_go_with_spaces_comments_and_a_header(read):
    expected = {"a": ["red", "blue"], "b": [3, 5], "y": ["yes", "no"]}
    with pytest.raises(pr.InputError, match="no header"):
        read("red 3 yes\nblue 5 no\n")
    assert read("# Colours\nred 3 yes\nblue 5 no\n", names=list("aby")) == expected
    assert read("b,a,y\n3,red,yes\n5,blue,no\n", names=list("aby")) == expected
    assert read("u,v,w\nred,3,yes\nblue,5,no\n", names=list("aby"), header_row=1) == expected


@pytest.mark.parametrize(
    "content", ["treatment,y\ntreatment,1\ncontrol,2\n", "dose,10\n1,2\n3,4\n", "0,1\n5,6\n7,8\n"]
)
def test_a_header_may_resemble_its_data(read, content):
    assert list(read(content)) == content.split()[0].split(",")


@pytest.mark.parametrize(
    ("content", "row"),
    [
        ("x,y\n1,2\n2,4\n\nAnnual\nx,y\n40,90", 6),
        ("x,y\n1,2\n2,4\n3,5\n\nu,v\n40,90", 6),
        ("x,y\n1,2\n2,4\n3,5\n\nu,v,w\n40,90,1", 6),
        ("x,y\na,2\nb,4\nc,5\n\nsite,total\nd,90", 6),
        ("x,y\na,yes\nb,no\nx,y\nc,no", 4),
        (workbook([["x", "y"], [1, 2], [2, 4], [], ["Annual"], ["x", "y"], [40, 90]]), 6),
    ],
    ids=["same names", "other names", "wider", "with text", "joined files", "workbook"],
)
def test_a_second_header_is_named(read, content, row):
    with pytest.raises(pr.InputError, match=f"row {row} is a second header"):
        read(content, "y")


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1", "2-", "2", "3-"], [1, -2, 2, -3]),
        (["1", "2", "1,2", "3"], [1, 2, 1.2, 3]),
        (["2,4", "1", "3,11", "1"], [2.4, 1, 3.11, 1]),
        (["30", "40", "30,40", "50"], [30, 40, 30.4, 50]),
    ],
)
def test_grades_and_lists_are_not_taken_for_numbers(read, cells, numbers):
    content = pd.DataFrame({"x": cells, "y": 1}).to_csv(index=False)
    with pytest.raises(pr.InputError, match=r"column 'x' has .* could be .*types="):
        read(content)
    assert read(content, types={"x": "text"})["x"] == cells
    assert read(content, types={"x": "number"})["x"] == numbers


def test_a_list_proves_no_decimal_comma_but_a_measurement_does(read):
    with pytest.raises(pr.InputError, match=r"could be 1234 or 1\.234"):
        read('x,pay\n"1,2","1,234"\n1,5\n', drop="x")
    assert read('x,z\n"1,2","0,25"\n1,5\n') == {"x": [1.2, 1], "z": [0.25, 5]}


@pytest.mark.parametrize("pair", ["SHH Shh", "Abc1 ABC1", "GAPDH Gapdh", "tp53 TP53", "mPa MPa"])
def test_symbols_that_differ_by_case_are_ambiguous(read, pair):
    usual, rare = pair.split()
    content = f"gene\n{usual}\n{rare}\n{usual}\n"
    with pytest.raises(pr.InputError, match=r"column 'gene'.*case='keep' or case='merge'"):
        read(content)
    assert read(content, case="keep")["gene"] == [usual, rare, usual]
    assert read(content, case="merge")["gene"] == [usual] * 3


@pytest.mark.parametrize("levels", ["Yes,yes,no", "no,no.,yes", "M,m,F", "New York,new  york,Rome"])
def test_no_merge_of_spellings_is_silent(read, levels):
    usual, rare, other = levels.split(",")
    content = f"x,y\n{usual},1\n{rare},1\n{usual},1\n{other},1\n"
    for like in (None, pd.DataFrame({"x": [usual, other]})):
        with pytest.warns(pr.DataWarning, match=f"'x', '{rare}' counts as '{usual}'.*case="):
            assert read(content, like=like)["x"] == [usual] * 3 + [other]
    assert read(content, case="keep")["x"][1] == rare


def test_an_index_has_no_repeats(read):
    assert read(",y\n34,1\n51,2\n34,3\n22,4\n")["column 1"] == [34, 51, 34, 22]
    assert list(read(",y\n34,1\n51,2\n35,3\n22,4\n")) == ["y"]
    assert list(read(pd.DataFrame({"y": 1}, [*range(0, 4000, 2), 8]).to_csv())) == ["column 1", "y"]
    with pytest.warns(pr.DataWarning, match="only numbers the rows"):
        assert "column 1" in read(pd.concat([pd.DataFrame({"y": range(5)})] * 2).to_csv())


def test_a_merged_cell_holds_its_value_throughout(read):
    rows = [
        [],
        [None, "Sales"],
        [None, "region", "a", "b"],
        [None, "north", 1, 2],
        [None, None, 3],
        [None, None, 5, 6],
        [None, "south", None, 8],
    ]
    assert read(workbook(rows, "B2:D2", "B4:B6", "C5:D5", "C6:C7", "F20:G21")) == {
        "region": ["north", "north", "north", "south"],
        "a": [1, 3, 5, 5],
        "b": [2, 3, 6, 8],
    }


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("empty", [1, 2])
def test_empty_last_rows_are_rows_to_predict(read, separator, empty):
    frame = pd.DataFrame({"a": [1.5, 2, 3], "b": [4, 5, 6]}).reindex(range(3 + empty))
    with pytest.warns(pr.DataWarning, match="count as gaps"):
        table = read(frame.to_csv(sep=separator, index=False), like=frame)
    pd.testing.assert_frame_equal(pd.DataFrame(table), frame)


def test_arff_may_be_sparse_and_its_nominal_numbers_are_levels(read):
    content = "@relation r\n@attribute a integer\n@attribute c {0,1}\n@data\n{0 2.5}\n{1 1}\n"
    assert read(content) == {"a": [2.5, 0], "c": ["0", "1"]}


def test_names_may_be_one_text_with_commas(read):
    assert read("1,2\n4,5\n", names="a, b") == {"a": [1, 4], "b": [2, 5]}
