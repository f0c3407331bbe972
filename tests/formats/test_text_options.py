import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import eigenstream as es
from eigenstream.formats.csv import survey
from tests.support.commands import command, facts, refusal
from tests.support.contract import rows_of
from tests.support.reference import (
    assert_same_lda,
    assert_same_pca,
    blobs,
    normal,
    outside_file,
    reference_pca,
)
from tests.support.tables import frame_of

X, y = blobs(n=60, d=3)
X = X.round(2)
WORDS = np.array(["café", "cafè", "thé"])[y]
LINES = frame_of(X).to_csv(index=False, header=False).splitlines()


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(survey, "_CHUNK_BYTES", (300, 300))


def saved(*lines, name="t.csv", encoding="utf-8"):
    Path(name).write_bytes(("\n".join(lines) + "\n").encode(encoding))
    return name


@pytest.mark.filterwarnings("ignore:.*a saved index")
def test_plums_whose_header_is_mostly_numbers():
    source = es.open(outside_file("plums_nir.csv"))
    assert source.feature_names[:3] == ("Brix", "Firmness", "0")
    pca = es.PCA(3).fit(es.open(source, columns=source.feature_names[2:]))
    np.testing.assert_allclose(pca.explained_variance_, [1.608240132, 0.0773424089, 0.006177954945])


def test_genes_by_cells_as_r_writes_them():
    found = facts("pca", outside_file("pbmc_raw.txt"), "--samples", 1, "-k", 3)
    assert (found["n_samples_seen"], found["n_features_in"]) == (80, 230)
    np.testing.assert_allclose(found["explained_variance"], [2221.260884, 600.2816877, 400.5674514])


@pytest.mark.parametrize("corner", ["", "gene", "id"])
def test_the_names_of_rows_become_those_of_columns(corner):
    genes = frame_of(X).set_axis(pd.Index([f"g{i}" for i in range(60)], name=corner))
    genes.to_csv("a.csv")
    genes[::-1].to_csv("b.csv")
    for table in ("a.csv", pd.read_csv("a.csv")):
        pca = es.PCA(2).fit(es.open(table, samples=[1]))
        assert pca.feature_names_in_.tolist() == genes.index.tolist()
        scores = pca.transform(es.open("b.csv", samples=[1]))
        np.testing.assert_allclose(scores, reference_pca(X.T, 2).transform(X.T))


def test_one_name_among_wavelengths_makes_the_first_row_the_header():
    rows = (f"{line},{label % 2}" for line, label in zip(LINES, y, strict=True))
    assert_same_lda(
        es.LDA().fit(saved("1100,950,1020,status", *rows), "status"), X, (y % 2).astype(str)
    )


def test_a_word_in_a_first_row_of_data_is_refused_and_both_remedies_work():
    path = saved("#DIV/0!," + LINES[0].partition(",")[2], *LINES[1:])
    with pytest.raises(es.InputError, match="line 1 has a word among numbers"):
        es.PCA().fit(path)
    assert_same_pca(es.PCA().fit(es.open(path, header=0)), X[1:])
    rows = rows_of(es.open(path, header=None, na_values="#DIV/0!"))
    np.testing.assert_array_equal(rows, [[np.nan, *X[0, 1:]], *X[1:]])


def test_a_first_row_far_from_the_others_is_refused_and_both_remedies_work():
    path = saved("301.14,149.02,577.35", *LINES)
    with pytest.raises(es.InputError, match=r"below it\. Pass header=0"):
        es.PCA().fit(path)
    assert_same_pca(es.PCA().fit(es.open(path, header=0)), X)
    assert es.PCA().fit(es.open(path, header=None)).n_samples_seen_ == 61


@pytest.mark.parametrize("delimiter", [" ", "\t", ","])
@pytest.mark.parametrize("row_name", ['"{}"', "gene{}"])
def test_a_header_one_cell_short_is_above_row_names(delimiter, row_name):
    rows = (f"{row_name.format(i + 1)},{line}" for i, line in enumerate(LINES))
    path = saved(*(row.replace(",", delimiter) for row in ['"a","b","c"', *rows]), name="t.txt")
    source = es.open(path)
    assert (source.feature_names, list(source.row_ids())) == (("a", "b", "c"), ["index"])
    np.testing.assert_array_equal(rows_of(source), X)


@pytest.mark.parametrize(
    ("how", "names"),
    [
        ({}, None),
        ({"header": "Run 4, at 20 °C\nsecond line", "footer": "end", "encoding": "utf-8"}, None),
        ({"header": "made by hand, in May\na b c"}, ("a", "b", "c")),
        ({"header": "a,b,c", "delimiter": ","}, ("a", "b", "c")),
        ({"fmt": "%9.2f"}, None),
        ({"fmt": "%-9.2f", "newline": "\r\n"}, None),
    ],
)
def test_what_savetxt_writes_is_read(how, names):
    np.savetxt("t.txt", X, **how)
    assert_same_pca(es.PCA().fit("t.txt"), X)
    assert es.open("t.txt").feature_names == names


def test_labels_with_spaces_are_one_column():
    names = np.array(["class 1", "class 2", "no class"])[y]
    assert_same_lda(es.LDA().fit(X, saved(*names, name="y.txt")), X, names)


@pytest.mark.parametrize(
    ("delimiter", "thousands", "decimal"),
    [(",", ",", "."), (";", ".", ","), (";", "\xa0", ","), (";", "'", "."), ("\t", " ", ",")],
)
def test_thousands_marks_are_read_where_one_reading_fits(delimiter, thousands, decimal):
    large, marks = (normal(60, 2) * [3000, 3e6]).round(1), {44: thousands, 46: decimal}
    rows = (delimiter.join(f'"{value:,.1f}"'.translate(marks) for value in row) for row in large)
    np.testing.assert_array_equal(rows_of(es.open(saved(f"a{delimiter}b", *rows))), large)


def test_a_mark_that_could_be_either_is_refused_and_both_remedies_work():
    path = saved("a;b", "1.234;5", "2.500;7")
    with pytest.raises(es.InputError, match=r'decimal="\." \(--decimal\) or thousands="\."'):
        es.open(path)
    assert rows_of(es.open(path, decimal="."))[:, 0].tolist() == [1.234, 2.5]
    assert rows_of(es.open(path, thousands="."))[:, 0].tolist() == [1234, 2500]


def test_a_doubtful_mark_far_down_is_not_guessed():
    path = saved("a,b", *["1,2"] * 4001, '"1,234",2', *["1,2"] * 4000)
    with pytest.raises(es.InputError, match=r'line 4,003, .* pass thousands=","'):
        rows_of(es.open(path))
    assert rows_of(es.open(path, thousands=","))[4001, 0] == 1234


@pytest.mark.parametrize("line", [",,", '"","",""', "# 1.5,2.5,3.5"])
def test_a_line_skipped_between_rows_is_reported(line):
    path = saved("a,b,c", *LINES[:40], line, *LINES[40:], line)
    with pytest.warns(es.EigenstreamWarning, match=r"line 42 .* was skipped\. Results"):
        assert_same_pca(es.PCA().fit(path), X)


def test_na_values_match_as_text_and_as_numbers():
    source = es.open(saved("a,b,y", "1,?,p", "-999.0,2,?", "3,4,q"), na_values=["?", -999])
    np.testing.assert_array_equal(rows_of(source), [[1, np.nan], [np.nan, 2], [3, 4]])
    assert next(source.sibling("y").read(0, 3, 3))[:, 0].tolist() == ["p", None, "q"]


def test_header_lines_count_empty_ones_and_skip_units():
    path = saved("Survey;of 2024", "", "a,b,c", "mm,mm,kg", *LINES)
    assert "header=" in refusal("pca", path)
    source = es.open(path, header=[2, 3])
    assert source.feature_names == ("a", "b", "c")
    np.testing.assert_array_equal(rows_of(source), X)


@pytest.mark.parametrize("delimiter", [":", "^", "\\", "]"])
def test_any_delimiter_can_be_named(delimiter):
    path = saved(*(line.replace(",", delimiter) for line in ['"a","b","c"', *LINES]))
    assert "delimiter=" in refusal("pca", path)
    np.testing.assert_array_equal(rows_of(es.open(path, delimiter=delimiter)), X)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_until_it_is_named(encoding):
    frame_of(X, y=WORDS).to_csv("t.csv", index=False, encoding=encoding)
    assert "encoding=" in refusal("lda", "t.csv", "--labels", "y")
    source = es.open("t.csv", encoding=encoding)
    assert_same_lda(es.LDA().fit(source, "y"), X, WORDS)
    labels = es.open(saved(*WORDS, name="y.txt", encoding=encoding), encoding=encoding)
    assert_same_lda(es.LDA().fit(X, labels), X, WORDS)


def test_labels_of_bytes_that_are_not_text_stay_apart():
    labels = np.array([b"caf\xe9", b"caf\xe8", "café".encode()])[y]
    xr.Dataset({"x": (("t", "c"), X), "y": ("t", labels)}).to_netcdf("t.nc")
    frame_of(X, y=labels).to_parquet("t.parquet")
    for path in ("t.nc/x", "t.parquet"):
        assert_same_lda(es.LDA().fit(path, "y"), X, np.array([r"caf\xe9", r"caf\xe8", "café"])[y])


def test_a_byte_order_mark_is_no_part_of_the_first_number():
    np.testing.assert_array_equal(rows_of(es.open(saved(*LINES, encoding="utf-8-sig"))), X)


def test_an_archive_of_two_files_is_refused():
    with zipfile.ZipFile("t.csv.zip", "w") as archive:
        for name in ("a.csv", "b.csv"):
            archive.writestr(name, "\n".join(LINES))
    assert "'a.csv', 'b.csv', and not one file" in refusal("pca", "t.csv.zip")


def test_info_gives_the_options_that_read_the_file_in_the_same_way():
    path = saved("Survey", "", "a;b", "3.007,2;1,5", "4,5;2")
    assert "header=2, delimiter=';', decimal=',', thousands='.'" in command("info", path).out
    names = ("header", "delimiter", "decimal", "thousands", "na_values", "encoding")
    options = {name: facts("info", path)[name] for name in names}
    assert rows_of(es.open(path, **options)).tolist() == [[3007.2, 1.5], [4.5, 2]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"header": -1}, "line number from 0"),
        ({"header": True}, "line number from 0"),
        ({"header": 500}, "no rows below line 501"),
        ({"delimiter": ", "}, "one character"),
        ({"decimal": ",", "thousands": ","}, "its own mark"),
        ({"encoding": "hex"}, "is not known"),
        ({"na_values": {"a": "?"}}, "every column"),
    ],
)
def test_an_option_that_cannot_be_met_is_refused(options, message):
    with pytest.raises(es.InputError, match=message):
        es.open(saved(*LINES), **options)


def test_text_options_are_refused_for_other_formats():
    np.save("x.npy", X)
    with pytest.raises(es.InputError, match="Leave header= off"):
        es.open("x.npy", header=None)


def test_every_option_is_a_flag():
    path = saved("größe\tb", "m\tkg", "1.234\t?", "2.000\t1,5", "3.000\t2,5", encoding="cp1252")
    flags = ["--header", "0,1", "--delimiter", "tab", "--decimal", ",", "--thousands", "."]
    flags += ["--na-values", "?", "--encoding", "cp1252"]
    command("pca", path, *flags, "--missing", "drop", "-o", "m.npz")
    assert es.load("m.npz").mean_.tolist() == [2500, 2]
    assert facts("info", saved("0,1,2", *LINES), "--header", "none")["n_samples"] == 61


def test_fit_transform_leaves_out_labels_that_have_only_a_number():
    frame_of(X, y=y).to_csv("t.csv", index=False, header=False)
    np.testing.assert_allclose(es.LDA().fit_transform("t.csv", "3"), es.LDA().fit_transform(X, y))
