import json
from io import StringIO
from pathlib import Path

import pandas as pd
import pytest
import torch

from tensegra.cli import main
from tensegra.envs import csv_file
from tensegra.envs.dynamics import DynamicsConfig, DynamicsTask
from tensegra.envs.dynamics.windows import Forecast
from tensegra.errors import InputError
from tensegra.rollout import Episodes, Split

EXAMPLE = Path(__file__).parents[3] / "examples" / "dynamics"
EDGES = "source,target,sign,weight\na,b,+,2\nc,a,-,1\n"
SERIES = "time,a,b,c\n" + "".join(f"{t},{t},{t * t % 7},3\n" for t in range(50))


@pytest.fixture
def load(tmp_path):
    def load(edges=EDGES, series=SERIES, **options):
        for name, text in (("edges", edges), ("series", series)):
            (tmp_path / f"{name}.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        files = {name: str(tmp_path / f"{name}.csv") for name in ("edges", "series")}
        return DynamicsTask(DynamicsConfig(**files, **options))

    return load


def seen(env, split=Split.HELD_OUT):
    examples = env.examples(Episodes.range(6, split=split))
    graph = examples.inputs.graph
    return [part.tolist() for part in (examples.inputs.history, examples.targets.value, graph.dense(), graph.keys)]


def test_a_target_reads_its_source(load):
    env = load()
    assert env.spec.relations == ("positive", "negative")
    assert seen(env)[2][0] == [[[0, 0, 0], [1, 0, 0], [0, 0, 0]], [[0, 0, 0.5], [0, 0, 0], [0, 0, 0]]]
    assert seen(load("source,target,weight\na,b,2\nc,a,-1\nb,c,0\n")) == seen(env)
    typed = load("source,target,type,sign\na,b,road,+\nb,c,Rail,+\nc,a,rail,-\n")
    assert typed.spec.relations == ("rail positive", "rail negative", "road")


def test_the_parts_follow_one_another_and_share_no_row(load):
    env, training = load(), torch.arange(30.0)
    for split, rows in zip(Split, (range(30), range(30, 40), range(40, 50)), strict=True):
        examples = env.examples(Episodes.range(300, split=split))
        window = torch.cat([examples.inputs.history, examples.targets.value[..., None]], -1)
        times = window[:, 0] * training.std(correction=0) + training.mean()
        torch.testing.assert_close(times.diff(), torch.ones(300, 4))
        assert set(times.round().flatten().tolist()) == set(rows)
        assert (window[:, 2] == 0).all()


def test_later_rows_never_reach_training(load):
    assert seen(load(series=SERIES.replace("\n35,35,", "\n35,999,")), Split.TRAIN) == seen(load(), Split.TRAIN)


def test_each_held_out_window_is_scored_once(load):
    env = load()
    targets = env.examples(Episodes.range(20)).targets
    scores = env.scores(Forecast(targets.value + 2), targets)
    assert set(scores) == {"mse", "utility"}
    torch.testing.assert_close(scores["mse"], torch.tensor([4.0] * 6 + [torch.nan] * 14), equal_nan=True)
    assert len(targets.value[:6, 0].unique()) == 6


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: "\n" + text.replace("\n", "\n\n") + ",,,\n\u00a0\n",
        lambda text: text.replace("\n", ",,\n"),
        lambda text: text.upper(),
        lambda text: text.replace(",", ", "),
        lambda text: "\n".join(",".join(line.split(",")[::-1]) for line in text.splitlines()),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", "  "),
        lambda text: "sep=|\n" + text.replace(",", "|"),
        lambda text: 'The "source, a report,,,\nsaved,2024-01-01\n# by a, b, c, d, e\n\n' + text,
        lambda text: "# " + text,
        lambda text: (
            text.replace("\n", ",Notes\n", 1)
            .replace("1\n", "1,\n")
            .replace("2\n", "2,\n")
            .replace("3\n", "3,2 in doubt\n")
        ),
        lambda text: text.replace("\n", "\n,,,\n"),
        lambda text: pd.read_csv(StringIO(pd.read_csv(StringIO(text)).to_csv())).to_csv(),
        lambda text: pd.read_csv(StringIO(text)).reset_index().to_csv(index=False),
    ],
)
def test_files_as_users_save_them_give_the_clean_result(load, saved):
    assert seen(load(saved(EDGES), SERIES)) == seen(load(EDGES, saved(SERIES))) == seen(load())


def timed(header, times):
    """`SERIES` with other columns of times."""
    rows = [line.partition(",")[2] for line in SERIES.splitlines()]
    return "".join(f"{time},{row}\n" for time, row in zip([header, *map(times, range(50))], rows, strict=True))


def dates(frequency, form):
    return pd.date_range("2023-12-20", periods=60, freq=frequency).strftime(form).__getitem__


def newest_first(text):
    header, *rows = text.splitlines(keepends=True)
    return "".join([header, *reversed(rows)])


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("date,time", dates("h", "%Y-%m-%d,%H:%M")),
        ("time,date", dates("h", "%H,%Y-%m-%d")),
        ("date,hour,minute", dates("30min", "%d.%m.%Y,%H,%M")),
        ("date,step", lambda t: f"2024-01-0{1 + t // 24},{t}"),
        (",date", lambda t: f"{50 - t},{1970 + t}-01-01"),
        ("t", str),
        ("Time (s)", lambda t: f"{t / 30:.3f}"),
        ("timestamp", lambda t: str(1_700_000_000 + 60 * t + t % 3)),
        ("Year", lambda t: str(1970 + t)),
        ("year,month", dates("MS", "%Y,%m")),
        ("year,quarter", lambda t: f"{2000 + t // 4},Q{1 + t % 4}"),
        ("month", dates("MS", "%b-%y")),
        ("time", lambda t: str(pd.Timedelta(hours=t))),
        ("year,month,day,hour", dates("12h", "%Y,%m,%d,%H")),
        ("", dates("D", "%Y-%m-%d")),
        ("Datum", dates("D", "%d.%m.%Y")),
        ("period", dates("ME", "%Y-%m")),
        ("week", dates("W", "%G-W%V")),
        ("date", dates("B", "%Y-%m-%d")),
        ("date", dates("MS", "%Y%m")),
        ("date", dates("MS", "%d/%m/%Y")),
        *(("date", dates("D", form)) for form in ("%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%y", "%d %b %Y")),
    ],
)
def test_times_give_the_order_and_show_what_is_missing(load, header, times):
    text = timed(header, times)
    assert seen(load(series=text)) == seen(load(series=newest_first(text))) == seen(load())
    with pytest.raises(InputError, match=r"line 22: .* rows are missing"):
        load(series=timed(header, lambda t: times(t + (t >= 20))))
    with pytest.raises(InputError, match=r"line 22: .* sort oldest first"):
        load(series=timed(header, lambda t: times(t - (t >= 20))))


@pytest.mark.parametrize("header", ["", "Unnamed: 0", "index"])
def test_row_numbers_are_no_node_and_do_not_say_which_end_is_oldest(load, header):
    assert seen(load(series=timed(header, str))) == seen(load())
    with pytest.raises(InputError, match="count down"):
        load(series=newest_first(timed(header, str)))
    with pytest.raises(InputError, match=r"line 22: .* rows are missing"):
        load(series=timed(header, lambda t: t + (t >= 20)))


def test_an_empty_row_is_not_taken_for_no_step(load):
    untimed = "".join(line.partition(",")[2] for line in SERIES.splitlines(keepends=True))
    assert seen(load(series=untimed.replace("\n", "\n\n") + ",,\n")) == seen(load())
    with pytest.raises(InputError, match="line 9: the row is empty"):
        load(series=untimed.replace("\n7,0,3", "\n,,"))
    with pytest.raises(InputError, match=r"line 10: .* '6' to '8'.* rows are missing"):
        load(series=SERIES.replace("\n7,7,0,3", "\n,,,"))


def test_a_temperature_is_not_taken_for_the_time(load):
    hot = SERIES.replace(",b,", ",T,")
    assert len(seen(load("source,target\na,c\n", hot))[0][0]) == 3
    assert (
        len(seen(load("source,target\nt,a\n", "".join(line.partition(",")[2] for line in hot.splitlines(True))))[0][0])
        == 3
    )


def test_a_column_of_words_beside_a_clock_is_left_out_aloud(load):
    with pytest.warns(UserWarning, match="left out: 'site'"):
        assert seen(load(series=timed("time,site", lambda t: f"{t},north"))) == seen(load())


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "−2", "1.234,5"], [1.5, -2, 1234.5]),
        (["1.5", "-2e0", "1,234.5"], [1.5, -2, 1234.5]),
        (["0,125", "1 000", "1,234"], [0.125, 1000, 1.234]),
        (["1.125", "2.000", "3.500"], [1.125, 2, 3.5]),
        (["1,125", "2,000", "3,500"], [1.125, 2, 3.5]),
        (["987", "1.234", "12"], "line 3: the mark in '1.234' may be"),
        (["987", "1,234", "12"], "line 3: the mark in '1,234' may be"),
        (["1,5", "2.5", "3,5"], "line 3: 'x' must be a finite number, such as -1,5"),
    ],
)
def test_the_decimal_mark_is_the_one_that_fits(tmp_path, cells, expected):
    (path := tmp_path / "table.csv").write_text("x;y\n" + "".join(f"{cell};0\n" for cell in cells), "utf-8")
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            csv_file.CsvFile(path, "xy").numbers(["x", "y"])
    else:
        assert csv_file.CsvFile(path, "xy").numbers(["x", "y"])["x"].tolist() == expected


def test_an_accent_may_be_composed_in_one_file_and_not_in_the_other(load):
    series, edges = SERIES.replace("time,a,", "time,\u00e9,"), "source,target\n{},b\n"
    assert seen(load(edges.format("e\u0301"), series)) == seen(load(edges.format("\u00e9"), series))


def test_an_edge_list_may_have_row_numbers(load):
    assert seen(load(",source,target,weight\n0,a,b,2\n1,c,a,-1\n")) == seen(load())


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("edges", EDGES + "\na,z,+,1\n", "edges.csv, line 5: unknown node 'z'"),
        ("edges", EDGES + "A,b,+,1\n", "line 4: the edge from 'A' to 'b' is listed twice"),
        ("edges", EDGES.replace("+", "up"), "line 2: sign must be"),
        ("edges", EDGES.replace(",2", ",-2"), "line 2: the sign is positive"),
        ("edges", EDGES.replace("weight", "wieght"), "line 1: .* but has .*'wieght'"),
        ("edges", "source,target\n", "must have edges"),
        ("edges", "b,c,+,1\n" + EDGES, "line 1: this row is above the header"),
        ("edges", "\n", "edges.csv is empty"),
        ("edges", EDGES.encode() + b"caf\xe9", "line 4: not UTF-8"),
        ("series", SERIES.replace(",c", ",A"), "series.csv, line 1: the column 'a' appears twice"),
        ("series", SERIES.replace("\n2,2,4,3", "\n2,2,4"), "line 4: 'c' must be .* but is empty"),
        ("series", SERIES.replace("\n2,2,4", "\n\n2,2,2,4"), "line 5: the header has 4 columns, but this row has 5"),
        ("series", SERIES.replace("\n2,2,4", '\n2,"2,4'), "quotation mark is never closed"),
        ("series", SERIES.replace("\n2,2,4", "\n2,2\x001,4"), "line 4: not UTF-8"),
        ("series", "a,b" + ",c" * 999 + "\n1" * 999, "most rows have far fewer"),
        ("edges", 'source,target,notes\na,b,"two\nlines"\nc,z\n', "line 4: unknown node 'z'"),
        ("series", SERIES.replace("\n2,2,4", "\n2,2,NaN"), "line 4: 'b' must be a finite number"),
        ("series", SERIES.replace("\n2,2,4", "\n2,2,"), "line 4: 'b' must be a finite number"),
        ("series", SERIES.replace("\n2,2,4", "\n0,2,4"), "line 4: 'time' goes from '1' to '0'; .* sort oldest"),
        ("series", SERIES.replace("\n2,2,4", "\n,2,4"), "line 4: a time must be .* is empty"),
        ("series", SERIES.replace("time", "frame"), "line 1: 'frame' counts in equal steps"),
        ("series", SERIES.replace("\n2,2,4", "\n9,2,4"), "line 5: 'time' goes from '9' to '3'; .* sort oldest"),
        ("series", "7,8,9\n" + SERIES.partition("\n")[2].replace(",3\n", "\n"), "line 1: expected a header"),
        ("series", SERIES.replace(",b,", ",,"), "line 1: column 3 has no name"),
        ("series", SERIES.replace("\n2,2,4", "\n01/02/2024,2,4"), "line 4: a time must be"),
        ("series", SERIES.replace("\n49,49", "\n49,1e30"), "'a' strays"),
        ("series", SERIES[: SERIES.index("\n24,")], "line 25: the series is too short. It has 24 rows .* needs 25"),
        ("series", ",".join(f"n{node}" for node in range(1025)), "line 1: the header must name 2 to 1,024 nodes"),
    ],
    ids=lambda value: value[-24:] if isinstance(value, str) else None,
)
def test_a_bad_file_is_refused_with_its_line(load, file, text, message):
    with pytest.raises(InputError, match=message):
        load(**{file: text})


def test_a_file_past_the_size_limit_is_refused(load, monkeypatch):
    monkeypatch.setattr(csv_file, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="larger than the limit"):
        load()


def test_the_example_trains_and_its_files_are_part_of_the_run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    edges, series = Path("edges (1), new.csv"), Path("1.10")  # Hydra would read neither as a path.
    edges.write_bytes((EXAMPLE / "edges.csv").read_bytes())
    series.write_bytes((EXAMPLE / "series.csv").read_bytes())
    files = [f"env.edges={edges}", f"env.series={series}", "out=run"]
    line = ["train", "env=dynamics", "agent=forecaster", "trainer.steps=20", *files]
    assert main(line) == 0
    mse = json.loads((tmp_path / "run" / "summary.json").read_text())["metrics"]["mse"]
    assert mse["n"] == 300 // 5 - 4
    assert mse["mean"] < 0.6
    edges.write_text(edges.read_text() + "lake,grass,+,1\n")
    assert main(line) != 0
    assert "env.edges" in capsys.readouterr().err
