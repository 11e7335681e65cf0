"""The viewer's episodes are those of the run, or the page says why there are none."""

import csv
import json
import shutil
from dataclasses import replace

import pytest

from tensegra.analysis.episode_viewer import ReplayOptions, assemble, record, replay
from tensegra.analysis.episode_viewer.record import first_error
from tensegra.analysis.episode_viewer.select import SelectedEpisode, select_episodes
from tensegra.analysis.reports.folders import report_runs
from tensegra.audits import ReturnsAudit
from tensegra.cli import main
from tensegra.runs.stored import StoredRun


def records(folder):
    return list(csv.DictReader((folder / "episodes.csv").read_text().splitlines()))


def test_failures_come_first_and_each_begins_with_the_reuse_of_a_bad_record(runs):
    recordings, rows = report_runs(runs / "workflow", ReplayOptions(4)).replays.recordings, records(runs / "workflow")
    failed, solved = ([row["episode"] for row in rows if row["success"] == outcome] for outcome in "01")
    assert [recording["title"] for recording in recordings] == [
        f"episode {episode}" for episode in (*failed[:3], solved[0])
    ]
    assert recordings[-1]["first_error"] is None
    for recording, episode in zip(recordings[:3], failed, strict=False):
        assert len(recording["frames"]) == int(rows[int(episode)]["microsteps"]) + 1
        errors = [
            one for one in recording["frames"][recording["first_error"]]["decisions"] if one.get("error") == "wrong"
        ]
        assert {one["proposal"] for one in errors} == {"reuse"}


@pytest.fixture(scope="module")
def recordings(runs):
    return report_runs(runs / "returns", ReplayOptions(4)).replays.recordings


def test_an_audits_own_interventions_are_recorded_with_attention_along_the_true_graph(recordings):
    recording = next(recording for recording in recordings if recording["title"].endswith("under wrong_value"))
    assert (recording["failed"], recordings[-1]["failed"]) == (True, False)
    assert "altered" in {fate for frame in recording["frames"] for _, fate in frame["returns"]}
    assert {fate for frame in recordings[-1]["frames"] for _, fate in frame["returns"]} == {""}
    read = {frozenset(pair) for frame in recording["frames"] for *pair, _ in frame["attention"]}
    assert read
    assert read <= {frozenset(pair) for *pair, _ in recording["edges"]}


def test_the_attention_that_is_shown_is_that_which_an_intervention_left(runs):
    subject = replay.Replay(StoredRun(runs / "returns"), ReplayOptions(1)).subject
    for interventions in ({}, *({f"attention.{site}": lambda x, _: 0 * x} for site in ("pattern", "relation_bias"))):
        subject.play(interventions)
    assert [any(frame["attention"] for frame in one.frames) for _, one in subject.played] == [True, False, False]


def test_conditions_that_depend_on_other_episodes_are_not_replayed(runs, tmp_path):
    copy = shutil.copytree(runs / "returns", tmp_path / "copy")
    assert any(episode.intervention for episode in select_episodes(StoredRun(copy), 4))
    summary = json.loads((copy / "summary.json").read_text())
    assert summary["audits"]["returns"]["replayable"]
    summary["audits"]["returns"]["replayable"] = False
    (copy / "summary.json").write_text(json.dumps(summary))
    assert {episode.intervention for episode in select_episodes(StoredRun(copy), 4)} == {None}


def test_every_candidate_that_an_audit_blames_is_marked_with_what_it_should_have_done(runs, recordings):
    solved = recordings[-1]
    finding = {"microstep": 0, "candidate": 1, "candidates": [0, 1], "did": "x", "proposed": "x", "oracle": "y"}
    selected = SelectedEpisode("intact", int(solved["title"].split()[-1]), True, "returns", finding=finding)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(assemble, "select_episodes", lambda run, count: [selected])
        (recording,) = report_runs(runs / "returns", ReplayOptions(1)).replays.recordings
    marked = {one["candidate"]: one.get("oracle") for one in recording["frames"][0]["decisions"] if "error" in one}
    assert (recording["blamed"], recording["finding"], marked) == ([0, 0, 1], {}, {0: None, 1: "y"})


def test_an_audits_trial_of_the_agent_is_not_taken_for_the_episode(runs, monkeypatch):
    population = ReturnsAudit.population

    def trying(audit, subject):
        subject.play({"proposal": lambda action, moment: replace(action, stop=moment.live)})
        return population(audit, subject)

    monkeypatch.setattr(ReturnsAudit, "population", trying)
    run = StoredRun(runs / "returns")
    recording = replay.Replay(run, ReplayOptions(1)).record(SelectedEpisode("intact", 0, False, "returns"))
    assert len(recording["frames"]) == run.conditions["intact"]["microsteps"][0] + 1 > 2


def test_a_programs_text_computes_the_result_that_is_shown(recordings):
    recording, scope = recordings[-1], {}
    nodes = [recording["nodes"][token] for token in recording["listed"]]
    exec("\n".join(f"{node['name']} = {node['definition']}" for node in nodes if node["definition"]), scope)
    shown = {token: value for frame in recording["frames"] for token, value, _ in frame["values"]}
    assert eval(shown[recording["listed"][-1]]) == pytest.approx(scope["result"])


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
        ("workflow", lambda run: run["inputs"].update({"env.file": "0"}), "env.file=w.json is missing, or has changed"),
        ("pomdp", lambda run: run["config"]["env"].update(name="os:system"), "unknown environment"),
        ("pomdp", lambda run: run["config"].update(env={"name": "gymnasium", "id": "this:Zen-v0"}), "this"),
    ],
)
def test_what_cannot_be_replayed_as_it_was_is_not_shown(runs, tmp_path, capsys, run, change, why):
    copy = shutil.copytree(runs / run, tmp_path / run)
    identity = json.loads((copy / "run.json").read_text())
    change(identity)
    (copy / "run.json").write_text(json.dumps(identity))
    assert why in " ".join(report_runs(copy, ReplayOptions(1)).replays.notes)
    assert "Zen of Python" not in capsys.readouterr().out


def test_a_run_that_has_moved_finds_its_input_in_a_folder_beside_it(runs, tmp_path):
    copy = shutil.copytree(runs / "workflow", tmp_path / "a/b/c/d/workflow")
    assert not report_runs(copy, ReplayOptions(1)).replays.recordings
    (data := copy.with_name("data")).mkdir()
    shutil.copy(runs / "w.json", data)
    assert report_runs(copy, ReplayOptions(1)).replays.recordings


@pytest.mark.parametrize("limit", ["CANDIDATES", "EDGES", "MICROSTEPS"])
def test_an_episode_past_a_limit_is_left_out_and_the_page_says_so(runs, monkeypatch, limit):
    monkeypatch.setattr(record, f"MAX_{limit}", 1)
    replays = report_runs(runs / "workflow", ReplayOptions(1)).replays
    assert replays.recordings == []
    assert limit.lower() in replays.notes[0]


def test_an_environment_with_no_captions_and_no_oracle_still_shows_its_actions(tmp_path):
    line = "eval env=gymnasium env.id=CartPole-v1 env.max_steps=3 agent=random episodes=2"
    assert main([*line.split(), f"out={tmp_path}"]) == 0
    recording = report_runs(tmp_path, ReplayOptions(1)).replays.recordings[0]
    assert (recording["oracle"], recording["failed"]) == (False, None)
    assert [len(frame["decisions"]) for frame in recording["frames"]] == [1, 1, 1, 0]
