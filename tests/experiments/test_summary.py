"""From records that are written by hand to the summary, the tables and the plots."""

import csv
import gzip
import io
import json

import numpy as np
import pytest
from PIL import Image

from tensegra import InputError
from tensegra.experiments.plots import draw
from tensegra.experiments.protocol import validate
from tensegra.experiments.records import EPISODES, PROTOCOL, StudyRecords, read_records, write_records
from tensegra.experiments.runner import freeze
from tensegra.experiments.summary import summarise
from tensegra.experiments.tables import markdown, spreadsheets

NAN = np.nan
FIGURES = {
    ("error", "new"): [[1, 2, 3, 4], [2, 3, 4, 5]],
    ("error", "old"): [[3, 4, 5, 6], [6, 7, 8, 9]],
    ("error", "twin"): [[1, 2, 3, 4], [2, 3, 4, 5]],
    ("invalid_reuse", "new"): [[1, 0, NAN, NAN], [0.5, NAN, NAN, NAN]],
    ("reuses", "new"): [[1, 9, 0, 0], [2, 0, 0, 0]],
}
WEIGHTS = {"new": {"a": "1", "b": "2"}, "old": {"a": "1", "b": "9"}, "twin": {"a": "1", "c": "3"}}


def records(question="Which?", label="line"):
    protocol = {
        "format": 1,
        "question": question,
        "seeds": [5, 2],
        "arms": {arm: {} for arm in WEIGHTS},
        "splits": {"test": {"episodes": 4}},
        "endpoints": {
            "error": {"split": "test", "metric": "error", "better": "lower"},
            "stale": {"split": "test", "metric": "invalid_reuse", "better": "lower"},
        },
        "contrasts": {
            "ties": {"endpoint": "error", "arm": "new", "baseline": ["old", "twin"], "at_least": 0},
            "beats": {"endpoint": "error", "arm": "new", "baseline": ["old", "twin"], "above": 0},
            "absent": {"endpoint": "stale", "arm": "new", "baseline": "old", "at_least": -1},
        },
        "targets": {
            "mean_only": {"endpoint": "error", "arm": "new", "at_most": 3.2},
            "each": {"endpoint": "error", "arm": "new", "at_least": 2.5, "at_most": 3.5},
        },
        "curves": {"c": {"x": label, "metric": "error", "lines": {label: {1: ["new", "test"], 99: ["old", "test"]}}}},
    }
    jobs = []
    for seed in (5, 2):
        for arm, weights in WEIGHTS.items():
            config = {
                "env": {"name": "toy", "noise": arm == "old"},
                "trainer": {"steps": 2 + (arm == "twin"), "episodes": 8},
            }
            job = {"arm": arm, "seed": seed, "finished": True, "config": config, "inputs": {}, "contract": {}}
            job |= {"source": {"hash": "0"}, "receipts": [{"cpu_seconds": 1.0}, {"cpu_seconds": 0.5}]}
            pairing = {
                "initial_weights": weights,
                "shapes": dict.fromkeys(weights, "4"),
                "batches": str(config["trainer"]),
            }
            played = {"seed": 0, "split": "held_out", "count": 4}
            jobs.append(job | {"folder": f"train/{arm}/{seed}", "verb": "train", "split": None, "pairing": pairing})
            jobs.append(job | {"folder": f"eval/{arm}/{seed}", "verb": "eval", "split": "test", "episodes": played})
    episodes = {
        ("test", *key, seed): np.array(row, dtype=float)
        for key, rows in FIGURES.items()
        for seed, row in zip((5, 2), rows, strict=True)
    }
    return StudyRecords("toy", freeze(validate(protocol, "test")), jobs, episodes)


@pytest.fixture(scope="module")
def summary():
    return summarise(records())


def test_a_gain_is_positive_where_the_arm_is_better(summary):
    assert summary["metrics"]["gain/beats/old"] == pytest.approx(
        {"mean": 3, "low": 3 - 12.706205, "high": 3 + 12.706205, "n": 4}
    )
    assert summary["contrasts"]["beats/old"]["gain"]["per_seed"] == [2, 4]
    assert summary["cpu_seconds"] == 18


def test_a_tie_meets_at_least_but_not_above_and_a_target_needs_every_seed(summary):
    verdicts = {name: entry["met"] for name, entry in (summary["contrasts"] | summary["targets"]).items()}
    assert verdicts == {
        **{"ties/old": False, "ties/twin": True, "beats/old": False, "beats/twin": False, "absent/old": False},
        **{"mean_only": False, "each": True},
    }


def test_a_share_is_pooled_within_each_seed_and_an_unreported_metric_gets_a_note(summary):
    assert summary["endpoints"]["stale"]["arms"]["new"]["per_seed"] == [0.1, 0.5]
    assert "stale/old" not in summary["metrics"]
    assert "invalid_reuse on test: the evaluation reports no such metric (old, twin)." in summary["notes"]


def test_arms_are_said_to_share_only_what_their_digests_prove(summary):
    assert [group["arms"] for group in summary["pairing"][0]["batches"]] == [["new", "old"], ["twin"]]
    assert summary["pairing"][0]["initial_weights"] == [["new", "twin"], ["old"]]
    assert summary["env_differs_in"] == {"test": {"between_seeds": [], "between_arms": ["noise"]}}
    old, twin = (line for line in markdown(summary).splitlines() if line.startswith("| beats"))
    assert "episodes (env differs in noise), batches, 1 of 2 weights" in old
    assert "NOT MET" in twin
    assert "episodes, weights" in twin


def test_an_evaluation_on_other_episodes_is_refused():
    changed = records()
    changed.jobs[1]["episodes"]["seed"] = 5
    with pytest.raises(InputError, match="eval/new/5 played the episodes"):
        summarise(changed)


def test_an_infinite_figure_is_not_averaged():
    changed = records()
    changed.episodes["test", "error", "old", 2][0] = np.inf
    found = summarise(changed)
    assert found["contrasts"]["beats/old"]["met"] is False
    assert "error on test: an infinite figure has no mean (old)." in found["notes"]


def test_text_stays_text_in_tables_and_plots(tmp_path):
    label = "=SUM(A1), $\\nosuch$"
    given = records("Is <b>x</b> |\n*y* [z](u)?", label)
    found = summarise(given)
    assert r"Is \<b\>x\</b\> \| \*y\* \[z\](u)?" in markdown(found)
    rows = list(csv.DictReader(io.StringIO(spreadsheets(found)["curves.csv"])))
    assert [(row["line"], row["seed5"]) for row in rows] == [(f"'{label}", "2.5"), (f"'{label}", "4.5")]
    (tmp_path / "endpoints-2.png").touch()
    draw(tmp_path, found, given.jobs)  # As mathtext, the label would raise.
    assert sorted(path.name for path in tmp_path.iterdir()) == ["contrasts.png", "curves.png", "endpoints.png"]
    assert Image.open(tmp_path / "curves.png").convert("L").getextrema()[0] < 50


def test_records_come_back_as_written_and_always_have_the_same_bytes(tmp_path):
    given = records()
    given.episodes["test", "error", "new", 5][:] = [123456789012, 1 / 3, NAN, -np.inf]
    write_records(tmp_path / "one", given)
    write_records(tmp_path / "two", found := read_records(tmp_path / "one"))
    assert (found.frozen, found.jobs) == (given.frozen, given.jobs)
    np.testing.assert_array_equal(found.episodes["test", "error", "new", 5], [123456789012, 0.333333, NAN, -np.inf])
    for file in (tmp_path / "one").iterdir():
        assert file.read_bytes() == (tmp_path / "two" / file.name).read_bytes()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (EPISODES, lambda old: gzip.compress(gzip.decompress(old).replace(b"7", b"1")), "has changed since"),
        (EPISODES, lambda old: old[:-9], "truncated or corrupt"),
        (PROTOCOL, lambda old: json.dumps(json.loads(old) | {"seeds": [5]}).encode(), "changed since it was frozen"),
    ],
)
def test_changed_records_are_refused(tmp_path, name, change, message):
    write_records(tmp_path, records())
    (tmp_path / name).write_bytes(change((tmp_path / name).read_bytes()))
    with pytest.raises(InputError, match=message):
        read_records(tmp_path)
