import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import eigenstream as es
from eigenstream.data.source import ColumnChoice
from eigenstream.formats.csv import survey
from eigenstream.formats.csv import text as text_file
from eigenstream.formats.csv.cells import Parser
from tests.support.commands import command, facts, refusal
from tests.support.contract import SourceContract, rows_of
from tests.support.memory import peak_above
from tests.support.reference import assert_same_lda, assert_same_pca, blobs, normal, reference_lda
from tests.support.tables import frame_of

X, y = blobs(n=60, d=3)
X = X.round(2)
NAMES = np.array(["01", "1", "001"])[y]
CLEAN = frame_of(X, kind=NAMES).to_csv(index=False, lineterminator="\n")
HEADER, *LINES = CLEAN.splitlines()


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(survey, "_CHUNK_BYTES", (300, 300))


def saved(text, name="t.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def lines(*rows):
    return "\n".join(rows) + "\n"


def with_line(number, text):
    return saved(lines(HEADER, *LINES[: number - 2], text, *LINES[number - 1 :]))


def values_of(source):
    return [it for block in source.read(0, source.n_rows, 7) for it in block[:, 0]]


def quoted(line):
    return ",".join(f'"{cell}"' for cell in line.split(","))


def zipped(data):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("t.csv", data)
    return file.getvalue()


class TestContract(SourceContract):
    @pytest.fixture(params=["t.csv", "t.tsv.gz"])
    def store(self, request, monkeypatch):
        monkeypatch.setattr(survey, "_CHUNK_BYTES", (9000, 9000))

        def stored(X, y):
            frame_of(X).to_csv(
                request.param, index=False, sep="\t" if "tsv" in request.param else ","
            )
            return request.param, y

        return stored


AS_SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "empty rows": lines("", HEADER, "", *LINES[:9], "", "  ", *LINES[9:], ",,,", '"","","",""', ""),
    "title": lines("Survey of 2024, by site", "", HEADER, *LINES),
    "padded title": lines("Survey,,,", ",,,", HEADER, *LINES),
    "notes": lines("Exported by,Ann,,", "Rows,60,,", "# 3 sites", HEADER, *LINES),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "padded cells": CLEAN.replace(",", " ,  "),
    "padded quotes": lines(*map(quoted, [HEADER, *LINES])).replace(",", ", "),
    "no-break spaces": CLEAN.replace(",", ",\xa0"),
    "letter case": lines(HEADER.upper(), *LINES),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter in rows": lines(HEADER, *(f"{it}," for it in LINES)),
    "typographic minus": CLEAN.replace("-", "−"),
}


@pytest.mark.parametrize("text", AS_SAVED.values(), ids=AS_SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(text):
    lda = es.LDA().fit(saved(text), "kind")
    assert_same_lda(lda, X, NAMES)
    assert [name.lower() for name in lda.feature_names_in_] == ["c0", "c1", "c2"]


@pytest.mark.parametrize("above", [[], ["My data", ""], ["My data,,,"]])
@pytest.mark.parametrize("spelling", [str, lambda text: text.replace(",", ";").replace(".", ",")])
def test_a_file_with_no_header_keeps_its_first_row(above, spelling):
    lda = es.LDA().fit(saved(spelling(lines(*above, *LINES))), "3")
    assert_same_lda(lda, X, NAMES)
    assert not hasattr(lda, "feature_names_in_")


@pytest.mark.parametrize("first", [",,5,", ",NA,NA,NA"])
def test_a_first_row_with_gaps_is_not_taken_for_a_title(first):
    assert es.open(saved(lines(first, *LINES))).n_rows == 61


@pytest.mark.parametrize("header", ["0,1,2", "2001,2002,2003"])
def test_a_header_of_numbers_is_found_and_reported(header):
    np.savetxt("t.csv", X, delimiter=",", header=header, comments="")
    with pytest.warns(es.EigenstreamWarning, match="line 1 .* taken as the header"):
        assert_same_pca(es.PCA().fit("t.csv"), X)


def test_a_first_row_that_may_be_a_header_of_numbers_is_refused():
    np.savetxt("t.csv", X, delimiter=",", header="7157,1956,4609", comments="")
    assert "line 1 holds numbers unlike those below it" in refusal("pca", "t.csv")
    assert facts("pca", "t.csv", "--header", 0)["n_samples_seen"] == 60


@pytest.mark.parametrize("first", ["0,0,0", "1,0,0", "-999,-999,-999"])
def test_a_first_row_that_repeats_a_number_is_data(first):
    np.savetxt("t.csv", X, delimiter=",", header=first, comments="")
    assert es.PCA().fit("t.csv").n_samples_seen_ == 61


def test_a_first_row_of_ratings_that_happens_to_count_up_is_data():
    ratings = np.vstack([[1, 2, 3], np.random.default_rng(0).integers(1, 6, (80, 3))])
    np.savetxt("t.csv", ratings, "%d", ",")
    assert_same_pca(es.PCA().fit("t.csv"), ratings)


def test_a_rare_first_label_is_no_header():
    assert es.open(saved(lines("7", *["0"] * 20))).n_rows == 21


@pytest.mark.parametrize("names", [[], ["sample," + ",".join(f"b{j}" for j in range(12))]])
@pytest.mark.parametrize("rising", [False, True])
@pytest.mark.filterwarnings("ignore:.*(left out|header)")
def test_spectra_with_two_rows_of_axes(names, rising):
    spectra, wavenumbers = normal(30, 12).round(3), np.arange(4000, 3880, -10)
    spectra = np.sort(spectra) if rising else spectra
    rows = [("wavenumber", wavenumbers), ("wavelength", (1e7 / wavenumbers).round(2))]
    rows += [(f"s{i}", row) for i, row in enumerate(spectra)]
    path = saved(lines(*names, *(",".join(map(str, [name, *row])) for name, row in rows)))
    assert_same_pca(es.PCA().fit(path), spectra)
    assert facts("info", path)["header"] == list(range(2 + len(names)))


@pytest.mark.parametrize("marked", [[0], [17], [59], range(60)])
@pytest.mark.parametrize("above", [[], ["# made in May", "# rows,60,3,1"]])
def test_a_row_whose_id_starts_like_a_comment_is_data(marked, above):
    ids = [f"# {i}" if i in marked else f"s{i}" for i in range(60)]
    rows = [",".join(map(str, [name, *row])) for name, row in zip(ids, X, strict=True)]
    source = es.open(saved(lines(*above, "id,a,b,c", *rows, "# checked, by Ann, Bo, and Cy")))
    np.testing.assert_array_equal(rows_of(source), X)
    assert values_of(source.sibling("id")) == ids


@pytest.mark.parametrize("delimiter", [",", "\t", " "])
@pytest.mark.parametrize("end", ["\n", "", "\n\nSaved by Ann\n"])
def test_an_instruments_closing_line_is_skipped(delimiter, end):
    rows = [delimiter.join(map(str, row)) for row in X[:, :2]]
    text = lines("Spectrum of lamp", ">>>>>Begin data<<<<<", *rows) + ">>>>>End data<<<<<" + end
    np.testing.assert_array_equal(rows_of(es.open(saved(text, "t.txt"))), X[:, :2])


@pytest.mark.parametrize(
    ("foot", "rows"),
    [([">>>>>End data<<<<<"], 60), ([",,", "Source: our survey,,"], 60), (["New York,,"], 61)],
)
def test_a_note_below_ids_is_told_from_a_row_of_gaps(foot, rows):
    body = (f"s{i},{a},{b}" for i, (a, b, _) in enumerate(X))
    assert es.open(saved(lines("id,a,b", *body, *foot))).n_rows == rows


@pytest.mark.parametrize("last", ["n.d.,n.d.,n.d.,01", "1.5,2.5", "n.d.,1.5,2.5,01"])
def test_a_bad_last_row_is_no_note(last):
    assert "line 62" in refusal("pca", saved(lines(HEADER, *LINES, last)))


@pytest.mark.parametrize("units", [["mm,mm,kg,"], ["mm,mm,kg,", "mean,mean,most,"]])
def test_the_advice_for_a_row_of_units_works(units):
    path = saved(lines("Survey", "By Ann", "In May", HEADER, *units, *LINES))
    flag = re.search(r"\(--header ([\d,]+)\)", refusal("pca", path))[1]
    assert facts("pca", path, "--header", flag)["n_samples_seen"] == 60
    assert es.open(path, header=list(map(int, flag.split(",")))).feature_names[0] == "c0"


def test_decimal_commas_between_commas_are_read_and_reported():
    path = saved(lines(*map(quoted, [HEADER, *LINES])).replace(".", ","))
    with pytest.warns(es.EigenstreamWarning, match="decimal comma"):
        assert_same_lda(es.LDA().fit(path, "kind"), X, NAMES)


def test_rows_that_all_count_up_are_data():
    np.savetxt("t.csv", np.arange(30).reshape(6, 5), "%d", ",")
    np.testing.assert_array_equal(rows_of(es.open("t.csv")), np.arange(30).reshape(6, 5))


@pytest.mark.parametrize(
    ("ending", "pack"),
    [
        ("gz", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
        ("zip", zipped),
    ],
)
def test_compressed_files_are_read_and_cut_ones_refused(ending, pack):
    packed = pack(AS_SAVED["title"].encode())
    assert_same_lda(es.LDA().fit(saved(packed, f"t.csv.{ending}"), "kind"), X, NAMES)
    assert "cannot be read" in refusal("pca", saved(packed[:-20], f"cut.csv.{ending}"))


def test_a_compressed_file_is_unpacked_once_for_many_reads(monkeypatch):
    source = es.open(saved(gzip.compress(CLEAN.encode()), "t.csv.gz")).select(
        ColumnChoice(without=["kind"])
    )
    opened, unpacked = [], text_file.unpacked
    monkeypatch.setattr(text_file, "unpacked", lambda it: opened.append(it) or unpacked(it))
    np.testing.assert_array_equal(
        np.vstack([rows_of(source, i, i + 3) for i in range(0, 45, 3)]), X[:45]
    )
    assert len(opened) == 1


def test_labels_are_parsed_along_with_their_rows(monkeypatch):
    parsed, parse = [], Parser.parse
    monkeypatch.setattr(Parser, "parse", lambda *it: parsed.append(it[2]) or parse(*it))
    with es.options(workers=1):
        es.LDA().fit(saved(CLEAN), "kind")
    assert sum(parsed) == len(X)


@given(
    # Drawing 40 texts would take longer than reading them, so a few are repeated.
    st.lists(st.text('ab ,;"\n\r\t=é', max_size=9), min_size=1, max_size=12).map(
        lambda few: [f"x{few[i % len(few)]}y" for i in range(40)]
    ),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC, csv.QUOTE_ALL]),
)
def test_any_text_that_a_csv_writer_quotes_comes_back(texts, delimiter, quoting):
    with Path("t.csv").open("w", newline="", encoding="utf-8") as file:
        rows = [[a, text, b] for (a, b, _), text in zip(X.tolist(), texts, strict=False)]
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([["a", "t", "b"], *rows])
    source = es.open("t.csv")
    np.testing.assert_array_equal(rows_of(source), X[:40, :2])
    assert values_of(source.sibling("t")) == texts


def test_a_quote_inside_a_cell_is_text():
    source = es.open(saved(lines("a,size", '1.5,5" disk', '2.5,a "b" c', '3.5,8"')))
    assert values_of(source.sibling("size")) == ['5" disk', 'a "b" c', '8"']


@pytest.mark.parametrize("gap", ["", "NA", "NaN", "nan", " NA ", '""', "n/a", "#N/A", "null"])
def test_gaps_are_missing_values_and_the_error_names_the_line(gap):
    path = with_line(40, f"1.5,{gap},2.5,01")
    assert "row 38 (line 40), column 1 ('c1') is NaN" in refusal("lda", path, "--labels", "kind")
    assert facts("lda", path, "--labels", "kind", "--missing", "drop")["n_samples_seen"] == 59


def test_the_line_counts_titles_empty_rows_and_breaks_in_quotes():
    rows = ["Title", "", "a,b,note", '1,2,"x\ny"', "", *["3.5,4,z"] * 60, "5,inf,z"]
    path = saved(gzip.compress("\r\n".join(rows).encode()), "t.csv.gz")
    assert "row 61 (line 67)" in refusal("pca", path)


def test_na_is_a_label_among_words_and_a_gap_among_numbers():
    source = es.open(saved(lines("a,land,level", "1.5,NA,1", "2.5,None,NA", "3.5,,02")))
    assert values_of(source.sibling("land")) == ["NA", "None", None]
    assert values_of(source.sibling("level")) == ["1", None, "02"]


@pytest.mark.parametrize("line", [2, 45])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.5,n.d.,2.5,01", "column 'c1' holds 'n.d.', which is not a number"),
        ("1.5,1_0,2.5,01", "column 'c1' holds '1_0'"),
        ('1.5,"1,23.5",2.5,01', "column 'c1' holds '1,23.5'"),
        ("1.5,2.5,01", "has 3 cells, and the other rows have 4"),
        ("1.5,2,5,3.5,01", "has 5 cells"),
        ('1.5,2.5,3.5,"01', "opens a quote that is not closed"),
    ],
)
def test_a_bad_line_is_named(line, text, message):
    said = refusal("lda", with_line(line, text), "--labels", "kind")
    assert f"line {line}" in said
    assert message in said


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lines("a;b", "1.234;5", "2.500;7"), "line 2 has '1.234', and no number shows whether"),
        (lines("a\tb", "3\t5", "2,500\t7"), "line 3 has '2,500'"),
        (lines("a;b", "1,5;2,5", "3,5;4.5"), "line 3, column 'b' holds '4.5'"),
        (lines("a", "1,5", "2,25", "3,1"), "line 2 could be two columns, or one"),
        (lines("a,b", "1,2.5,3", "2,3.5,1", "1,1.5,7"), "header on line 1 has 2 cells"),
        (lines("a,b", "$5,1", "$7,2"), "line 2, column 'a' holds '$5'"),
        (lines("a,b", *["?,1"] * 9, "4.5,2", "5.5,2"), "line 2, column 'a' holds '?'"),
        (lines("a,b", "mm,kg", "1.5,2", "2.5,3"), "line 2, column 'a' holds 'mm'"),
        (lines("a,b", "1,2", "3,4").encode("utf-16"), "line 1 is not UTF-8"),
        (lines("a,b,c", "1,2,x", "3,4,é").encode("cp1252"), "line 3 is not UTF-8"),
        (lines("a,b"), "no rows"),
        ("\n\n", "no rows"),
    ],
)
def test_what_is_ambiguous_or_unreadable_is_refused(text, message):
    assert message in refusal("pca", saved(text))


def test_what_a_column_holds_is_judged_from_the_whole_file():
    rows = [
        f"{i % 7};{'?' if i < 999 else i};{'late' * (i == 2501)};{i}{',5' * (i > 2000)}"
        for i in range(3000)
    ]
    source = es.open(saved(lines("a;b;note;c", *rows)))
    assert source.feature_names == ("a", "b", "c")
    assert rows_of(source, 2999).tolist() == [[3, 2999, 2999.5]]


def test_a_saved_index_is_no_feature_and_goes_with_the_scores():
    frame_of(X).set_index(np.arange(60) + 5).to_csv("t.csv")
    outcome = command("pca", "t.csv", "--scores", "s.csv", "-o", "m.npz")
    assert "(a saved index)" in outcome.err
    assert_same_pca(es.load("m.npz"), X)
    assert pd.read_csv("s.csv")["index"].tolist() == list(range(5, 65))


def test_a_last_number_that_was_cut_is_refused_and_one_that_may_be_is_reported():
    np.savetxt("t.csv", X, "%.4f", ",")
    assert "line 60 has no line end" in refusal("pca", saved(Path("t.csv").read_text()[:-3]))
    text = lines("a,b", *(f"{i}.5,{i % 3}.123" for i in range(12)))[:-3]
    assert "line 13 has no line end" in command("pca", saved(text)).err


def test_weights_and_labels_come_from_a_column_or_a_file():
    frame_of(X, w=y).to_csv("t.csv", index=False)
    assert_same_pca(es.PCA().fit("t.csv", sample_weight="w"), np.repeat(X, y, axis=0))
    words = np.array(["ant", "bee", "cat"])[y]
    for header in ([], ["kind"]):
        assert_same_lda(es.LDA().fit(X, saved(lines(*header, *words), "y.csv")), X, words)


def test_files_in_different_dialects_are_matched_by_name():
    frame = frame_of(X, kind=NAMES)
    frame[:25].to_csv("1.csv", index=False)
    frame[25:].iloc[:, ::-1].to_csv("2.csv", index=False, sep=";", decimal=",")
    assert_same_lda(es.LDA().fit("*.csv", "kind"), X, NAMES)


def test_a_file_that_changes_after_opening_is_read_afresh():
    source = es.open(saved(CLEAN))
    saved(lines(HEADER, *LINES[:30]))
    assert es.PCA().fit(source).n_samples_seen_ == 30


def test_a_survey_from_the_command_line():
    frame = frame_of(X, species=NAMES, id=[f"{i:03}" for i in range(60)])
    frame.loc[3, "c1"] = np.nan
    frame.to_csv("survey.csv", index=False)
    facts(
        *[
            "lda",
            "survey.csv",
            "--labels",
            "species",
            "--missing",
            "drop",
            "--keep",
            "id",
            "--scores",
            "s.csv",
        ]
    )
    written = pd.read_csv("s.csv", dtype={"id": str})
    assert written["id"].tolist() == frame["id"].tolist()
    assert written.iloc[3, 1:].isna().all()
    kept = np.delete(X, 3, axis=0)
    expected = reference_lda(kept, np.delete(NAMES, 3)).transform(kept)
    np.testing.assert_allclose(written.dropna().iloc[:, 1:].abs(), np.abs(expected), atol=1e-9)


@pytest.mark.slow
def test_memory_is_flat_for_plain_and_compressed_files():
    body = frame_of(normal(1000, 8), kind=np.arange(1000) % 3).to_csv(index=False)
    header, rows = body.encode().split(b"\n", 1)
    for name, copies in [("small", 30), ("large", 300)]:
        saved(header + b"\n" + rows * copies, f"{name}.csv")
        saved(gzip.compress(header + b"\n") + gzip.compress(rows) * copies, f"{name}.csv.gz")
    job = """
    with es.options(memory="64MB", workers=1):
        for path in ("{0}.csv", "{0}.csv.gz"):
            es.write(es.LDA().fit(path, "kind").transform(path), path + ".npy")
    """
    assert peak_above(job.format("small"), job.format("large")) < 30e6
