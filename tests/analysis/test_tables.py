import csv
import io
import re
import shutil
import subprocess

import pytest

from tensegra.analysis.tables import Table


def test_latex_has_no_command_or_separator_that_a_cell_brought():
    table = Table("t", ["a_b", "n"], [[r"\input{x} 5% & $y$ #~^^", -1.5], ["[1] --z", 12345]], "one\n\\two")
    assert table.latex().splitlines() == [
        r"% one \two",
        r"\noindent\begin{tabular}{lr}",
        r"\toprule",
        r"a\_b & n \\",
        r"\midrule",
        r"{\textbackslash}input\{x\} 5\% \& \$y\$ \#{\textasciitilde}{\textasciicircum}{\textasciicircum} & $-$1.5 \\",
        r"{[}1{]} -{}-z & 12,345 \\",
        r"\bottomrule",
        r"\end{tabular}%",
    ]


def test_latex_spells_the_signs_that_pdflatex_would_refuse():
    assert r"\ensuremath{\lambda} \ensuremath{\geq} \'e{\textbar} \\" in Table("t", ["λ ≥ é|"], []).latex()


WIDE = [
    Table("hash", ["Item", "Value"], [["Settings hash", "0123456789abcdef" * 4], ["Command", "a.b/c=[1,2] " * 40]]),
    Table("figures", ["Arm", *"abcd"], [["W" * 30, *["-0.0009893 (-0.02814 to 1.026e-05; n = 1,000)"] * 4]]),
    Table("names", [f"endpoint_with_a_name_{n}" for n in range(7)], [["learned_transitions", *[-0.001234] * 6]] * 90),
    Table("nearly", ["Name", "Value"], [["m" * 30, 1], ["W" * 20, 2], ["_" * 50, 3]]),
]


@pytest.mark.parametrize("table", WIDE[:3], ids=lambda table: table.name)
def test_a_wide_tables_columns_share_the_line_and_lose_no_row(table):
    layouts = re.findall(r"begin\{tabular\}(.*)", latex := table.latex())
    shares = list(map(float, re.findall(r"([\d.]+)\\linewidth", layouts[0])))
    assert (len(shares), sum(shares) <= 1) == (len(table.header), True)
    assert latex.count("tabularnewline") == len(table.rows) + len(layouts)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex on PATH")
def test_pdflatex_sets_wide_and_long_tables_within_an_articles_page(tmp_path):
    body = "\n\n".join(table.latex() for table in WIDE)
    (tmp_path / "t.tex").write_text(rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\stop")
    done = subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, capture_output=True, check=True)
    assert b"Overfull" not in done.stdout


def test_a_group_is_named_once_but_in_every_row_of_the_csv():
    table = Table("t", ["a", "b", "c"], [["x", "y", 1], ["x", "y", 2], ["x", "z", 3], ["w", "z", 4]], nested=2)
    assert table.latex().splitlines()[4:8] == [r"x & y & 1 \\", r" &  & 2 \\", r" & z & 3 \\", r"w & z & 4 \\"]
    assert table.csv().splitlines()[2] == "x,y,2"


def test_markdown_has_no_markup_that_a_cell_brought_and_reformats_no_text():
    lines = Table("t", ["a|b", "n"], [["[x](y) <b>\n", "1.50"]]).markdown().splitlines()
    assert [" ".join(line.split()) for line in lines[::2]] == [r"| a\|b | n |", r"| \[x\](y) \<b\> | 1.50 |"]


def test_csv_keeps_numbers_in_full_and_runs_no_formula():
    table = Table("t", ["@name", "x"], [["\t=1+1", -1 / 3], ['a,"b"\n\0', float("nan")]])
    rows = list(csv.reader(io.StringIO(table.csv())))
    assert rows == [["'@name", "x"], ["'=1+1", repr(-1 / 3)], ['a,"b" \ufffd', ""]]
