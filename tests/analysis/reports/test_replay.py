"""The viewer's episodes are those of the run, or the page says why there are none."""

import csv
import json
import shutil

import pytest

from tensegra.analysis.reports import camera
from tensegra.analysis.reports.decisions import first_error
from tensegra.analysis.reports.folders import report_runs
from tensegra.cli import main


def records(folder):
    return list(csv.DictReader((folder / "episodes.csv").read_text().splitlines()))


def test_failures_come_first_and_each_begins_with_the_reuse_of_a_bad_record(runs):
    films, rows = report_runs(runs / "workflow", 4).reel.films, records(runs / "workflow")
    failed, solved = ([row["episode"] for row in rows if row["success"] == outcome] for outcome in "01")
    assert [film["title"] for film in films] == [f"episode {episode}" for episode in (*failed[:3], solved[0])]
    assert films[-1]["first_error"] is None
    for film, episode in zip(films[:3], failed, strict=False):
        assert len(film["frames"]) == int(rows[int(episode)]["microsteps"]) + 1
        errors = [one for one in film["frames"][film["first_error"]]["decisions"] if one.get("error") == "wrong"]
        assert {one["proposal"] for one in errors} == {"reuse"}


@pytest.fixture(scope="module")
def films(runs):
    return report_runs(runs / "returns", 4).reel.films


def test_an_audits_own_interventions_are_filmed_with_attention_along_the_true_graph(films):
    film = next(film for film in films if film["title"].endswith("under wrong_value"))
    assert (film["failed"], films[-1]["failed"]) == (True, False)
    assert "altered" in {fate for frame in film["frames"] for _, fate in frame["returns"]}
    assert {fate for frame in films[-1]["frames"] for _, fate in frame["returns"]} == {""}
    read = {frozenset(pair) for frame in film["frames"] for *pair, _ in frame["attention"]}
    assert read
    assert read <= {frozenset(pair) for *pair, _ in film["edges"]}


def test_a_programs_text_computes_the_result_that_is_shown(films):
    film, scope = films[-1], {}
    nodes = [film["nodes"][token] for token in film["listed"]]
    exec("\n".join(f"{node['name']} = {node['definition']}" for node in nodes if node["definition"]), scope)
    shown = {token: value for frame in film["frames"] for token, value, _ in frame["values"]}
    assert eval(shown[film["listed"][-1]]) == pytest.approx(scope["result"])


def test_an_omission_is_an_error_only_if_it_lasts():
    def frames(*errors):
        return [{"decisions": [{"candidate": c, "error": kind} for c, kind in one.items()]} for one in errors]

    assert first_error(frames({0: "omitted"}, {0: None}, {})) is None
    assert first_error(frames({0: "omitted"}, {1: "omitted"}, {1: "omitted", 0: "wrong"})) == 1
    assert first_error(frames({}, {0: "wrong"}, {1: "omitted"})) == 1


@pytest.mark.parametrize(
    ("run", "change", "why"),
    [
        ("pomdp", lambda run: run["config"].update(seed=5), "does not match the raw records"),
        ("returns", lambda run: run["inputs"].update(checkpoint="0"), "is not the one that the run played"),
        ("returns", lambda run: run["config"].update(checkpoint="gone"), "gone is missing"),
        ("workflow", lambda run: None, "env.file=w.json is missing, or has changed"),
        ("pomdp", lambda run: run["config"]["env"].update(name="os:system"), "unknown environment"),
        ("pomdp", lambda run: run["config"].update(env={"name": "gymnasium", "id": "this:Zen-v0"}), "this"),
    ],
)
def test_what_cannot_be_replayed_as_it_was_is_not_shown(runs, tmp_path, capsys, run, change, why):
    copy = shutil.copytree(runs / run, tmp_path / run)
    identity = json.loads((copy / "run.json").read_text())
    change(identity)
    (copy / "run.json").write_text(json.dumps(identity))
    assert why in " ".join(report_runs(copy, 1).reel.notes)
    assert "Zen of Python" not in capsys.readouterr().out


@pytest.mark.parametrize("limit", ["CANDIDATES", "EDGES", "MICROSTEPS"])
def test_an_episode_past_a_limit_is_left_out_and_the_page_says_so(runs, monkeypatch, limit):
    monkeypatch.setattr(camera, f"MAX_{limit}", 1)
    reel = report_runs(runs / "workflow", 1).reel
    assert reel.films == []
    assert limit.lower() in reel.notes[0]


def test_an_environment_with_no_captions_and_no_oracle_still_shows_its_actions(tmp_path):
    line = "eval env=gymnasium env.id=CartPole-v1 env.max_steps=3 agent=random episodes=2"
    assert main([*line.split(), f"out={tmp_path}"]) == 0
    film = report_runs(tmp_path, 1).reel.films[0]
    assert (film["oracle"], film["failed"]) == (False, None)
    assert [len(frame["decisions"]) for frame in film["frames"]] == [1, 1, 1, 0]
