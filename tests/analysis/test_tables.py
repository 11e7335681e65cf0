import csv
import io

from tensegra.analysis.tables import Table


def test_latex_has_no_command_or_separator_that_a_cell_brought():
    table = Table("t", ["a_b", "n"], [[r"\input{x} 5% & $y$ #~^^", -1.5], ["[1] --z", 12345]], "one\n\\two")
    assert table.latex().splitlines() == [
        r"% one \two",
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"a\_b & n \\",
        r"\midrule",
        r"{\textbackslash}input\{x\} 5\% \& \$y\$ \#{\textasciitilde}{\textasciicircum}{\textasciicircum} & $-$1.5 \\",
        r"{[}1{]} -{}-z & 12,345 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_latex_spells_the_signs_that_pdflatex_would_refuse():
    assert r"\ensuremath{\lambda} \ensuremath{\geq} \'e{\textbar} \\" in Table("t", ["λ ≥ é|"], []).latex()


def test_markdown_has_no_markup_that_a_cell_brought_and_reformats_no_text():
    lines = Table("t", ["a|b", "n"], [["[x](y) <b>\n", "1.50"]]).markdown().splitlines()
    assert [" ".join(line.split()) for line in lines[::2]] == [r"| a\|b | n |", r"| \[x\](y) \<b\> | 1.50 |"]


def test_csv_keeps_numbers_in_full_and_runs_no_formula():
    table = Table("t", ["@name", "x"], [["\t=1+1", -1 / 3], ['a,"b"\n\0', float("nan")]])
    rows = list(csv.reader(io.StringIO(table.csv())))
    assert rows == [["'@name", "x"], ["'=1+1", repr(-1 / 3)], ['a,"b" \ufffd', ""]]
