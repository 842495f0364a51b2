"""Files as people save them give the clean file's values, or a message that names the place."""

import bz2
import gzip
import lzma
import re
import unicodedata
import zipfile
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import gpuboost as gb
from gpuboost.data.files import delimited, layout, libsvm, read_matrix_file, sources

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CLEAN = """age,town,income,late
39,Köln,1200.5,0
50,Saint-Étienne,,1
38,,31000.25,0
53,Köln,7.125,1
28,Bad Ems,-4.5,1
"""
VALUES = {
    "age": [39, 50, 38, 53, 28],
    "town": ["Köln", "Saint-Étienne", None, "Köln", "Bad Ems"],
    "income": [1200.5, None, 31000.25, 7.125, -4.5],
    "late": [0, 1, 0, 1, 1],
}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
QUOTED = re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN)
HEADER, BODY = CLEAN.split("\n", 1)


def cells(column):
    """Return a column's values as Python's own, with None for missing."""
    values = [None if value != value else value for value in column.as_values().tolist()]
    if column.time_kind:
        return [value and datetime(1970, 1, 1) + timedelta(seconds=value) for value in values]
    return values


def values_in(source):
    features = read_matrix_file(source).features
    is_named = isinstance(features, dict)
    return {name: cells(column) for name, column in features.items()} if is_named else features


@pytest.fixture
def read(tmp_path):
    def read(content, query="", name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return values_in(f"{path}{query}")

    return read


@pytest.fixture(params=["whole", "line by line"])
def chunks(request, monkeypatch):
    if request.param != "whole":
        monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 1)
        monkeypatch.setattr(libsvm, "CHUNK_CHARACTERS", 1)


VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1200", "1.200").replace("31000", "31.000"),
    "thousands spaces": EUROPEAN.replace("1200", "1\xa0200").replace("31000", "31\u202f000"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "typeset minus": CLEAN.replace("-4", "−4"),
    "exponent": CLEAN.replace("1200.5", "1.2005E+03"),
    "bom": CLEAN.encode("utf-8-sig"),
    "cp1252": EUROPEAN.encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "separate accents": CLEAN.replace("Köln", unicodedata.normalize("NFD", "Köln"), 1),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "title": "Customers\n\n" + CLEAN,
    "padded title": "Customers,,,\n,,,\n" + CLEAN,
    "title with commas": "Customers, by town, final\n" + CLEAN,
    "export details": "Exported,2024-01-02,,\nRows,5,,\n" + CLEAN,
    "group names": "person,,money,\n" + CLEAN,
    "commented header": "# " + CLEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "code fence": f"```csv\n{CLEAN}```\n",
    "dashes for units": f"{HEADER}\n-,,-,-\n{BODY}",
    "blank rows": CLEAN.replace("\n38", "\n\n  \n,,,\n38") + ",,,\n\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "trailing separator in header": HEADER + ",\n" + BODY,
    "pandas index": f",{HEADER}\n" + "".join(f"{i},{r}\n" for i, r in enumerate(BODY.splitlines())),
    "quoted": QUOTED,
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": QUOTED.replace(",", ", "),
    "NA": CLEAN.replace(",,", ",NA,"),
    "question marks": CLEAN.replace(",,", ", ?,"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_clean_values(read, chunks, variant):
    found = read(VARIANTS[variant], "?label_column=late")
    assert found == {name: VALUES[name] for name in ("age", "town", "income")}


def _zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("inner.csv", CLEAN)
    return path.read_bytes()


@pytest.mark.parametrize("ending", ["gz", "bz2", "xz", "zst", "zip"])
def test_compressed_files(read, tmp_path, ending):
    packers = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
    packers["zst"] = lambda content: pa.compress(content, "zstd", asbytes=True)
    packers["zip"] = lambda content: _zipped(tmp_path / "made.zip")
    content = packers[ending](CLEAN.encode())
    assert read(content, name=f"table.CSV.{ending}") == VALUES
    with pytest.raises(ValueError, match="damaged or cut short"):
        read(content[:-12], name=f"cut.csv.{ending}")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (BODY, [list(column) for column in VALUES.values()]),
        ("1,,\n2,3,4\n5,6,8\n", [[1, 2, 5], [None, 3, 6], [None, 4, 8]]),
        ("A title\n1,7\n2,3\n", [[1, 2], [7, 3]]),
        ("1,5;2,5\n3,25;4,5\n", [[1.5, 3.25], [2.5, 4.5]]),
        ("1.5  2e3\n 3.0 4.0\n", [[1.5, 3], [2000, 4]]),
        ("a,x\nb,x\na,y\nb,y\n", [list("abab"), list("xxyy")]),
        ("7,8\n", [[7], [8]]),
    ],
)
def test_a_file_without_a_header_keeps_its_first_row(read, content, expected):
    data = read(content)
    if isinstance(data, np.ndarray):
        np.testing.assert_array_equal(data.T, np.array(expected, float))
    else:
        assert list(data.values()) == expected


@pytest.mark.parametrize(
    ("content", "query", "expected"),
    [
        ("x,y\n1,a\n2,b\n1.5,c\n", "", {"x": [1, 2, 1.5], "y": ["a", "b", "c"]}),
        ("x;y\n1;1\n2;2\n1,5;3\n", "", {"x": [1, 2, 1.5], "y": [1, 2, 3]}),
        ("x,y\n,1\n,2\nred,3\n", "", {"x": [None, None, "red"], "y": [1, 2, 3]}),
        ("x,y\nNone,1\nNone,2\nred,3\n", "", {"x": ["None", "None", "red"], "y": [1, 2, 3]}),
        ("x,y\nNone,1\n-,2\n4,3\n", "", {"x": [None, None, 4], "y": [1, 2, 3]}),
        ("x,y\nNA,NA\n1,2\n3,4\n", "", {"x": [None, 1, 3], "y": [None, 2, 4]}),
        ('x\n1\n""\n3\n', "", {"x": [1, None, 3]}),
        ("x,y\nTRUE,inf\nfalse,2\n", "", {"x": [True, False], "y": [np.inf, 2]}),
        ('x,y\n"a,\n""b""",1\n5" c,2\n', "", {"x": ['a,\n"b"', '5" c'], "y": [1, 2]}),
        ("id,2019,2020\n5,1,2\n7,3,4\n", "", {"id": [5, 7], "2019": [1, 3], "2020": [2, 4]}),
        ("x;y\n1.234;0,5\n2.000;1,5\n", "", {"x": [1234, 2000], "y": [0.5, 1.5]}),
        ("x;y\n1,234;1\n", "?decimal=,", {"x": [1.234], "y": [1]}),
        ("x;y\n1,234;1\n", "?decimal=.", {"x": [1234], "y": [1]}),
        ("x,y\n007,1\n7,2\n", "?categorical=x", {"x": ["007", "7"], "y": [1, 2]}),
        ("x,y\nNA,-999.0\nEU,2\n", "?na_values=-999", {"x": ["NA", "EU"], "y": [None, 2]}),
        ("x,y\nДа,1\n".encode("cp1251"), "?encoding=cp1251", {"x": ["Да"], "y": [1]}),
        ("x,y\n2024/02/01,1\n", "", {"x": [datetime(2024, 2, 1)], "y": [1]}),
        ("x,y\n1 Feb 2024,1\n", "?date_format=%d %b %Y", {"x": [datetime(2024, 2, 1)], "y": [1]}),
        ("x,y\n36 mo,1\n60 mo,2\n", "", {"x": ["36 mo", "60 mo"], "y": [1, 2]}),
        ("x,y\n2024-02-01,1\n", "", {"x": [datetime(2024, 2, 1)], "y": [1]}),
        ("x,y\n2024-02-01T03:00+02:00,1\n", "", {"x": [datetime(2024, 2, 1, 1)], "y": [1]}),
        ("x,y\n01/02/2024,1\n", "?date_format=%d/%m/%Y", {"x": [datetime(2024, 2, 1)], "y": [1]}),
    ],
)
def test_types_come_from_every_row(read, chunks, content, query, expected):
    assert read(content, query) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_what_shows_only_past_the_samples(read, monkeypatch, encoding):
    monkeypatch.setattr(layout, "_SAMPLE_LINES", 3)
    content = "x;y\n" + "1;a\n" * 8 + "2,5;éé\n"
    for size in range(38, 44):  # Some of these samples end inside a character.
        monkeypatch.setattr(sources, "_ENCODING_SAMPLE_BYTES", size)
        table = read(content.encode(encoding))
        assert table == {"x": [1] * 8 + [2.5], "y": ["a"] * 8 + ["éé"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("7.125", "#DIV/0!"), "line 5, column 'income': '#DIV/0!' is not a number"),
        (CLEAN.replace("39", "about 39"), "line 2, column 'age': 'about 39' is not a number"),
        ("T\n\n" + CLEAN.replace("\n53", "\n\nx"), "line 8, column 'age': 'x'"),
        ('x,y\n"a\nb",1\nc,2\nd,3\ne,z\n', "line 6, column 'y': 'z'"),
        ("x,y\n$5,1\n$6,2\n", r"line 2, column 'x': '\$5' is not a number"),
        ("x,y\n5-,1\n6-,2\n", "line 2, column 'x': '5-' is not a number"),
        ("x,y\n" + "".join(f"{i} kg,1\n" for i in range(11)), "line 2, column 'x': '0 kg'"),
        ("x,y\n25-Jul-24,1\n", "line 2, column 'x': '25-Jul-24' has a year of two digits"),
        ("x,y\n5%,1\n6%,2\n", "line 2, column 'x': '5%' is not a number"),
        (f"{HEADER}\nyears,,EUR,\n{BODY}", "line 2, column 'age': 'years'"),
        (CLEAN + CLEAN, "line 7, column 'age': 'age'"),
        ("x;y\n1,234;1\n", "line 2, column 'x': '1,234' could have decimals or thousands"),
        ("x;y\n1;1\n1.234;1\n", "line 3, column 'x': '1.234' could have decimals or thousands"),
        ("x,y\n01/02/2024,1\n", "line 2, column 'x': '01/02/2024' could have the day or the month"),
        ("x,y\n2024-01-02,1\n2024-13-01,2\n", "line 3, column 'x': '2024-13-01' is not a date"),
        (CLEAN.replace("Bad Ems", "Ems, Bad"), "line 6 has 5 fields, but the table has 4"),
        (CLEAN.replace(",7.125,1", ""), "line 5 has 2 fields.*before column 'income'"),
        ('y,x\n1,a\n2,"b\n3,c\n4,d\n', "line 3: a field opens with a quote"),
        ('y,x\n1,a\n2,"b\n3,"c\n4,d\n', "line 3: a field opens with a quote"),
        ("x,x\n1,2\n", "line 1: 2 columns are named 'x'"),
        ("0,1,2,3\n5,3,2,8\n1,1,1,1\n", "line 1.*--header or --no-header"),
        ("1.5,oops\n2.5,3\n4.5,5\n", "line 1.*--header or --no-header"),
        (HEADER, "no rows of data"),
        ("\n \n", "is empty"),
    ],
)
def test_a_fault_is_named_with_its_place(read, chunks, content, message):
    with pytest.raises(ValueError, match=f"table.csv.*{message}"):
        read(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + ",,,\n", "1 rows of empty fields are read as missing"),
        ("Customers\n" + CLEAN, "starts on line 2"),
        (BODY, "line 1 is read as data"),
        (VARIANTS["pandas index"], "column 1 has no name"),
        (CLEAN + ",Total,32203.375,3\n", "line 7 looks like a row of totals"),
        (CLEAN.replace("53,Köln", "53,KÖLN."), "line 5, column 'town': 'KÖLN.' and 'Köln'"),
    ],
)
def test_nothing_is_skipped_or_assumed_in_silence(read, content, message):
    with pytest.warns(UserWarning, match=message):
        read(content)


def test_a_row_of_totals_is_not_learnt_from(read):
    with pytest.raises(ValueError, match="line 7 is a row of totals"):
        read(CLEAN + ",Total,32203.375,3\n", "?label_column=late")
    assert read(CLEAN + "30,Total,5,1\n", "?label_column=late")["town"][-1] == "Total"


def test_a_long_column_of_times_reads_as_a_short_one(read, monkeypatch):
    content = "at,y\n2024-02-01 10:30:00.25,1\nNA,1\n2024-02-02,1\n"
    expected = read(content), read(content + "2024-02-01T03:00+02:00,1\n")
    monkeypatch.setattr("gpuboost.data.files.cells._LONG_ROWS", 1)
    assert (read(content), read(content + "2024-02-01T03:00+02:00,1\n")) == expected
    assert expected[0]["at"] == [
        datetime(2024, 2, 1, 10, 30, 0, 250_000),
        None,
        datetime(2024, 2, 2),
    ]


def test_too_many_columns_and_foreign_formats_are_refused(read):
    with pytest.raises(ValueError, match="100,001 columns; the limit is 100,000"):
        read("1," * 100_000 + "1\n")
    with pytest.raises(ValueError, match="workbook"):
        read(b"PK", name="book.xlsx")
    with pytest.raises(ValueError, match="cannot be read as Parquet"):
        read(b"PAR1 and no more", name="cut.parquet")
    with pytest.raises(ValueError, match="'label_colum' is not one of"):
        read(CLEAN, "?label_colum=0")


def test_a_glob_is_one_table_whatever_each_file_looks_like(tmp_path):
    (tmp_path / "part [1].csv").write_text("x,town\n1,b\n")
    (tmp_path / "part [2].csv").write_text("Town ;X\na;2,5\n")
    pq.write_table(pa.table({"town": ["c"], "x": [3]}), tmp_path / "part [3].parquet")
    assert values_in(tmp_path / "part*") == {
        "x": [1, 2.5, 3],
        "town": ["b", "a", "c"],
    }
    assert values_in(tmp_path / "part [1].csv") == {"x": [1], "town": ["b"]}
    (tmp_path / "part [4].csv").write_text("x,city\n1,b\n")
    with pytest.raises(ValueError, match=r"part \[4\].csv has no column 'town'"):
        read_matrix_file(tmp_path / "part*")
    with pytest.raises(FileNotFoundError, match="matches no file"):
        read_matrix_file(tmp_path / "absent*")


def test_a_folder_of_parquet_files_leaves_out_the_pandas_index(tmp_path):
    import pandas as pd

    frame = pd.DataFrame(VALUES, index=[9, 4, 7, 1, 3])
    frame[:3].to_parquet(tmp_path / "0.parquet")
    frame[3:].to_parquet(tmp_path / "1.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert values_in(tmp_path) == VALUES


def test_dmatrix_reads_xgboosts_csv_form(tmp_path, recwarn):
    path = tmp_path / "plain.csv"
    path.write_text("1,0.5,3,2\n0,,4,1\n")
    data = gb.DMatrix(f"{path}?format=csv&label_column=0&weight_column=3")
    assert data.feature_names is None and not recwarn
    assert data.get_label().tolist() == [1, 0] and data.get_weight().tolist() == [2, 1]
    assert data.get_data().toarray().tolist() == [[0.5, 3], [0, 4]]


def test_dmatrix_reads_named_columns(tmp_path):
    (tmp_path / "table.csv").write_text(CLEAN, "utf-8")
    data = gb.DMatrix(f"{tmp_path}/table.csv?label_column=late")
    assert data.feature_names == ["age", "town", "income"] and data.feature_types[1] == "c"
    assert data.get_label().tolist() == VALUES["late"]


LIBSVM = "1 0:1.5 3:-2\n0:2.5 2:4e1 1:7\n-1\n"


@pytest.mark.parametrize(
    "content",
    [
        LIBSVM,
        LIBSVM.replace("\n", " \r\n"),
        LIBSVM.replace(" ", "\t").rstrip(),
        "\ufeff# made by hand\n\n" + LIBSVM.replace("\n", " # note\n\n"),
        "+" + LIBSVM.replace(" ", "  "),
    ],
)
def test_libsvm_variants(tmp_path, chunks, content):
    path = tmp_path / "rows.txt"
    path.write_bytes(content.encode())
    matrix, info, _ = read_matrix_file(path)
    assert matrix.toarray().tolist() == [[1.5, 0, 0, -2], [0, 7, 40, 0], [0, 0, 0, 0]]
    assert info["label"].tolist() == [1, 0, -1] and info["weight"].tolist() == [1, 2.5, 1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("yes 1:2", "'yes' is not a label"),
        ("1 1:2,5", "'1:2,5' is not index:value"),
        ("1 7", "'7' is not index:value"),
        ("1 -1:2", "index outside"),
        ("1 1:2 1:3", "an index twice"),
        ("1 qid:2 1:3", "qid"),
    ],
)
def test_a_libsvm_fault_is_named_with_its_line(read, chunks, line, message):
    with pytest.raises(ValueError, match=f"rows.svm, line [13].*{message}"):
        read(f"1 0:1\n\n{line}\n", name="rows.svm")


def test_libsvm_is_read_as_xgboost_reads_it(tmp_path, xgboost):
    rng = np.random.default_rng(0)
    x = sparse.random(60, 9, 0.4, "csr", np.float32, rng)
    path = tmp_path / "rank.libsvm"
    dump_svmlight_file(x, rng.integers(3, size=60), str(path), query_id=np.arange(60) // 7)
    ours, theirs = (library.DMatrix(f"{path}?format=libsvm") for library in (gb, xgboost))
    np.testing.assert_array_equal(ours.get_label(), theirs.get_label())
    np.testing.assert_array_equal(ours.get_group(), theirs.get_group())
    values = ours.get_data().toarray().astype(np.float32)
    # XGBoost's own conversion of text is off by up to a few float32 steps.
    np.testing.assert_allclose(values, theirs.get_data().toarray(), rtol=1e-6)


def test_a_libsvm_file_may_be_narrower_than_the_model(tmp_path):
    (tmp_path / "train.svm").write_text("1 0:1 4:1\n0 1:1\n" * 5)
    (tmp_path / "test.svm").write_text("1 0:1\n0 1:1\n")
    booster = gb.train({"device": "cpu"}, gb.DMatrix(tmp_path / "train.svm"), 2)
    expected = booster.inplace_predict(np.eye(5)[:2])
    np.testing.assert_array_equal(booster.predict(gb.DMatrix(tmp_path / "test.svm")), expected)
