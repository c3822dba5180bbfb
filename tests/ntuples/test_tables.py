"""Text tables as people save them."""

import gzip

import numpy as np
import pytest

import hepinfer
from hepinfer.errors import InputError
from hepinfer.inputs.columns import read_columns
from hepinfer.inputs.ntuple import Ntuple
from hepinfer.inputs.tables import delimited
from support import REAL

CLEAN = "m,n,kind\n1234.5,1,mu\n-0.25,2,el\n"
EXPECTED = {"m": [1234.5, -0.25], "n": [1, 2], "kind": ["mu", "el"]}


def read(tmp_path, content, expressions=tuple(EXPECTED), cut=None, name="t.csv"):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    columns = read_columns(Ntuple.of(path), expressions, cut)
    return {key: values.tolist() for key, values in columns.values.items()}


UNTIDY = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces": "  m   n kind\n 1234.5\t1 mu\n-0.25  2   el",
    "decimal commas": "sep=;\nm;n;kind\n1.234,5;1;mu\n-0,25;2;el\n",
    "thousands": 'm,n,kind\n"1,234.5",1,mu\n−0.25,2,el\n',
    "title": "Muons of run 7,,\n,,\n" + CLEAN + ",,\n\n",
    "comments": '# a 5" counter\n' + CLEAN.replace("mu\n", "mu\n# more\n"),
    "savetxt": "# m n kind\n1.2345e3 1 mu\n-2.5e-1 2 el\n",
    "index": ",m,n,kind\n0,1234.5,1,mu\n1,-0.25,2,el\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "header case": CLEAN.replace("m,n,kind", ' M , N,"Kind"'),
    "joined files": CLEAN.replace("mu\n", "mu\nm,n,kind\n"),
}


@pytest.mark.parametrize("form", UNTIDY)
def test_untidy_tables_give_the_clean_result(tmp_path, form):
    assert read(tmp_path, UNTIDY[form]) == EXPECTED


@pytest.mark.parametrize("above", ["m (GeV)\n", "A title\n\nm (GeV)\n", "# m (GeV)\n"])
def test_a_lone_column(tmp_path, above):
    assert read(tmp_path, above + "1.5\n2\n", ["m (GeV)"]) == {"m (GeV)": [1.5, 2]}


def test_compressed_tables(tmp_path):
    assert read(tmp_path, gzip.compress(CLEAN.encode()), name="t.CSV.gz") == EXPECTED


REFUSED = {
    "line 2: '1,234' .* decimal comma or a thousands": "m;n;kind\n1,234;1;mu\n",
    "line 3: '1,5' in the column 'm' is not a number like": "m;n;kind\n1.5;1;mu\n1,5;1;mu\n",
    "line 4: 'x' in the column 'n'": CLEAN + "1,x,mu\n",
    "line 5: has 2 cells": CLEAN + "\n1,2\n",
    "line 4: has 4 cells": CLEAN + "1,5,2,mu\n",
    "line 4: the value of 'n' is missing": CLEAN + "1,NA,mu\n",
    "line 4: the value of 'kind' is missing": CLEAN + "1,1,\n",
    "line 3: .* Check its quotes": CLEAN.replace("el", '"el') + "1,1,mu\n",
    "line 3: 'Total' starts a summary": "id,m,n,kind\na,1,1,mu\nTotal,1,1,\n",
    "has no header": "1,2,3\n4,5,6\n",
    "2 columns named 'm'": "m,m,n,kind\n1,2,3,mu\n",
    "Save it as UTF-8": CLEAN.encode("utf-16"),
    "is not UTF-8": CLEAN.encode("utf-16-le"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_doubtful_tables_are_refused_with_the_cause(tmp_path, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, REFUSED[message])


def test_odd_names_truth_values_and_a_cut_on_missing_cells(tmp_path):
    content = "pt (GeV),passed\n5,True\n,TRUE\n7,false\n"
    found = read(tmp_path, content, ["pt (GeV)", "passed"], "TMath::Finite(`pt (GeV)`)")
    assert found == {"pt (GeV)": [5, 7], "passed": [1, 0]}


def test_lines_are_counted_across_chunks(tmp_path):
    rows = "".join(f"{n},1,mu\n" for n in range(100_000))
    assert read(tmp_path, "m,n,kind\n" + rows, ["Entry$-m"]) == {"Entry$-m": [0] * 100_000}
    with pytest.raises(InputError, match="line 100003: the value of 'm'"):
        read(tmp_path, "m,n,kind\n\n" + rows + ",1,mu\n")


@pytest.mark.real_data
def test_the_four_lepton_tables():
    paths = sorted(REAL.glob("tables/*.csv"))
    expected = np.concatenate(
        [np.genfromtxt(path, delimiter=",", names=True)["M"] for path in paths]
    )
    found = read_columns(Ntuple.of(REAL / "tables" / "*.csv"), ["M"]).values["M"]
    assert found.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("kind,m\nee,1\n#mu#mu,2\n#mu#mu,3\ne#mu,4\n", [1, 2, 3, 4]),
        ("kind m\n#mu#mu 1\n# a 5\n#tau#tau 2\n", [1, 2]),
        ("#kind,m\n#mu#mu,1\nee,2\n", [1, 2]),
        ("ratio,m\n0.5,1\n#DIV/0!,2\n#N/A,3\n#WERT!,4\n", [1, 2, 3, 4]),
        ('kind,m\nee,1\n"#ee",2\n', [1, 2]),
        ("#,m\n1,5\n2,6\n", [5, 6]),
        ("id,m\n#1,5\n#2,6\n", [5, 6]),
        ("kind,m\nee,1\n#checked, and fine\n#checked,\n####\nmm,2\n", [1, 2]),
        ('note,m\n"two\n#lines",1\nx,2\n', [1, 2]),
        (
            "#class tools::wcsv::ntuple\n#title B4\n#column int n\n#column double m\n1,5\n2,6\n",
            [5, 6],
        ),
    ],
)
def test_entries_that_begin_with_a_hash_are_kept(tmp_path, content, expected):
    assert read(tmp_path, content, ["m"]) == {"m": expected}


@pytest.mark.parametrize("row", ["#3,4", "# 3,4"])
def test_an_entry_that_is_commented_out_is_noted(tmp_path, row):
    (tmp_path / "t.csv").write_text(f"n,m\n1,2\n{row}\n")
    columns = read_columns(Ntuple.of(tmp_path / "t.csv"), ["m"])
    assert columns.values["m"].tolist() == [2]
    assert "line 3 is commented out" in columns.notes[0]


@pytest.mark.parametrize("header", ["n,kind,m", "# n,kind,m", "N, Kind, M", "\ufeffn,kind,m"])
def test_a_second_header_gives_the_order_of_the_rows_below(tmp_path, header):
    assert read(tmp_path, f"m,n,kind\n1234.5,1,mu\n{header}\n2,el,-0.25\n") == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("m\n1\n#DIV/0!\n2\n", "line 3: '#DIV/0!' in the column 'm' is not a number"),
        ("kind,m\nee,1\n#mu#mu,2\n#mu#mu,\n", "line 4: the value of 'm' is missing"),
        ("kind,m\nee,1\n#mu#mu,2\n#mu#mu,2,5\n", "line 4: has 3 cells"),
        ("kind,m\nee,1\n#ee,2\n", "line 3: '#ee' may start an entry or comment one out"),
        ("# m n a\n1 2 3\n# n m b\n2 1 3\n", "line 3: is a second header"),
        ("# m n a\n1 2 3\n# b m n\n2 1 3\n", "line 3: is a second header"),
    ],
)
def test_doubtful_rows_with_a_hash_are_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, ["m"])


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize("seed", range(5))
def test_plain_and_untidy_blocks_give_what_was_written(tmp_path, monkeypatch, separator, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(delimited, "BLOCK_LENGTH", int(rng.integers(1, 200)))
    names = ["m", "n", "kind"]
    lines = [separator.join(names)]
    written = {name: [] for name in names}
    for n in range(300):
        if n > 10 and rng.random() < 0.1:
            names = rng.permutation(names).tolist() if rng.random() < 0.5 else names
            lines += [rng.choice(["", "# remark", '# 5" wide']), separator.join(names)]
        kind = rng.choice(["mu", "#tau", "two\nlines"], p=[0.9, 0.05, 0.05])
        row = {"m": rng.normal(), "n": n, "kind": str(kind)}
        cells = {"m": repr(row["m"]), "n": str(n), "kind": f'"{kind}"' if "\n" in kind else kind}
        if separator == ";":
            cells["m"] = cells["m"].replace(".", ",")
        lines.append(separator.join(cells[name] for name in names))
        for name in names:
            written[name].append(row[name])
    content = "\n".join(lines) + "\n"
    assert read(tmp_path, content) == written
    last_line = content.count("\n") + 1
    with pytest.raises(InputError, match=f"line {last_line}: has 2 cells"):
        read(tmp_path, f"{content}1{separator}2\n")


@pytest.mark.parametrize(
    ("content", "value"),
    [
        ("m;w;version\n91,188;0,5;1.2\n", 91.188),
        ('m,w,layers\n91.188,0.5,"1,2"\n', 91.188),
        ("day;m\n15.03;91,188\n16.03;0,5\n", 91.188),
        ('m,w\n"91,188","0,5"\n', 91.188),
        ('m,w\n"91,188",0.5\n', 91188),
        ("m;w\n91.188;0,5\n", 91188),
    ],
)
def test_each_column_has_its_decimal_sign(tmp_path, content, value):
    assert read(tmp_path, content, ["m"])["m"][0] == value


@pytest.mark.parametrize(
    "content",
    [
        "day;m\n15.03;91,188\n",
        'm,layers\n91.188,"1,2"\n',
        "m,id\n91.188,1.100.200\n",
        "m;w;day\n91.188;0,5;15.03\n",
    ],
)
def test_a_date_or_a_list_makes_no_thousands_of_another_column(tmp_path, content):
    with pytest.raises(InputError, match="or a thousands separator"):
        read(tmp_path, content, ["m"])


def test_a_row_with_a_hash_and_a_dash_does_not_vanish(tmp_path):
    with pytest.raises(InputError, match="line 3: '#tau' may start an entry"):
        read(tmp_path, "kind,m,z\nee,6,1\n#tau,7,-\n", ["m"])


@pytest.mark.parametrize("word", ["Std dev", "Summe", "Subtotal"])
def test_other_summaries_are_refused_too(tmp_path, word):
    with pytest.raises(InputError, match="starts a summary"):
        read(tmp_path, f"kind;m\na;1\nb;2\n{word};3\n", ["m"])


@pytest.mark.parametrize("rows", [1, 1500])
@pytest.mark.parametrize(
    "row", ["Total,,3", ",sum:,3", '"Mean",x,3', "Run 2 Total,,3", "Subtotal run 2,,3"]
)
def test_a_summary_among_the_rows_is_refused(tmp_path, row, rows):
    entries = "summer,total,1\n" * rows
    with pytest.raises(InputError, match=f"line {rows + 2}: .* starts a summary"):
        read(tmp_path, f"run,kind,m\n{entries}{row}\n{entries}", ["m"])


@pytest.mark.parametrize("header", ["m, GeV", "m,GeV", "# m, in units of 10 MeV"])
def test_a_lone_column_with_decimal_commas_is_not_split(tmp_path, header):
    with pytest.raises(InputError, match="two columns, or one with decimal commas"):
        read(tmp_path, f"{header}\n91,188\n-0,5\n", ["m"])


@pytest.mark.parametrize("content", ["m,n\n91,1", "m, n\n91, 1", '"m", "n"\n91,1', "m, n\n91,0.5"])
def test_two_columns_of_numbers_stay_two(tmp_path, content):
    assert read(tmp_path, content, ["m"]) == {"m": [91]}


@pytest.mark.parametrize(("more", "ambiguous"), [("", True), ("1.000,5;2\n", False)])
def test_thousands_that_only_another_column_shows_are_pointed_out(tmp_path, more, ambiguous):
    (tmp_path / "t.csv").write_text(f"m;layers\n91.188;1,2\n{more}")
    notes = read_columns(Ntuple.of(tmp_path / "t.csv"), ["m", "layers"], None).notes
    assert ["'91.188' in the column 'm' is ambiguous" in n for n in notes] == [True] * ambiguous


@pytest.mark.parametrize("second", ["# w,mass", "#m,pt"])
def test_a_commented_header_that_renames_a_column_is_no_comment(tmp_path, second):
    with pytest.raises(InputError, match="line 3: is a second header"):
        read(tmp_path, f"# m,w\n91,1\n{second}\n2,90\n", ["m"])


@pytest.mark.parametrize("rows", [3, 1500])
def test_a_table_that_is_written_again_is_not_taken_for_the_old_one(tmp_path, rows):
    path = tmp_path / "events.csv"
    texts = ["x,y\n" + "1,2\n" * rows, "y;x\n" + "1;2,5\n" * rows]
    for text, value in zip([*texts, texts[1] + "1;2,5\n"], [1, 2.5, 2.5], strict=True):
        path.write_text(text)
        channel = {"unbinned": True, "variable": "x", "range": [0, 5], "data": {"file": str(path)}}
        channel["samples"] = {"b": {"shape": "uniform", "yield": 10}}
        for _ in range(2):
            events = hepinfer.load({"channels": {"c": channel}}).spec.channels[0].observed
            assert events.ravel().tolist() == [value] * (text.count("\n") - 1)
