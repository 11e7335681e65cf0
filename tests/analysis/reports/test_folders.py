"""What the report says of each kind of folder, and what it does to that folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from tensegra import InputError
from tensegra.analysis.episode_viewer import ReplayOptions
from tensegra.analysis.reports.document import Tone
from tensegra.analysis.reports.folders import report_runs
from tensegra.analysis.reports.page import save
from tensegra.analysis.reports.sections import compute_panels
from tensegra.cli import main


def block(report, name):
    return next(one for section in report.results for one in section.blocks if getattr(one, "name", "") == name)


def test_a_sweeps_groups_are_paired_by_seed(sweep):
    means = {}
    for folder in sorted(sweep.glob("seed*")):
        agent = json.loads((folder / "run.json").read_text())["config"]["agent"]["name"]
        means.setdefault(agent, []).append(
            json.loads((folder / "summary.json").read_text())["metrics"]["utility"]["mean"]
        )
    report = report_runs(sweep, ReplayOptions(0))
    assert report.verdict.startswith("Mean utility is highest for agent=validate_all")
    ((_, label, mean, low, high, _, *seeds),) = block(report, "differences").table().rows
    assert label == "agent=recompute"
    assert seeds == pytest.approx(np.subtract(means["validate_all"], means["recompute"]))
    assert (low, high) == pytest.approx(
        stats.ttest_rel(means["validate_all"], means["recompute"]).confidence_interval()
    )
    _, _, mean, low, *_ = block(report, "groups").table().rows[0]
    assert low < mean == 1  # Seeds that agree exactly prove no certainty.


def test_arms_that_differ_by_a_part_are_named_by_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(Path(__file__).parents[3] / "examples/parts")
    line = "train -m env=program env.operations=[1,2] agent.width=12 agent.cell._target_=idea.Cell,null episodes=2"
    assert (
        main([*line.split(), "env.max_steps=2", "trainer.steps=0", "trainer.select_episodes=2", f"out={tmp_path}"]) == 0
    )
    names = ["agent.cell=idea.Cell", "agent.cell=stock"]
    assert all(name in printed for printed in [capsys.readouterr().out] for name in names)
    assert [row[0] for row in block(report_runs(tmp_path, ReplayOptions(0)), "metrics").rows] == names
    shutil.rmtree(tmp_path / ".sweep")  # As if each had been run by hand.
    assert sorted(row[0] for row in block(report_runs(tmp_path, ReplayOptions(0)), "metrics").rows) == names


def test_a_sweep_is_ranked_by_the_declared_direction_and_seeds_add_nothing_to_a_finite_sample(sweep, tmp_path):
    copy = shutil.copytree(sweep, tmp_path / "copy")
    for path in copy.glob("seed*/summary.json"):
        summary = json.loads(path.read_text())
        path.write_text(json.dumps(summary | {"metrics": {"cost": summary["metrics"]["cost"]}, "examples": 8}))
    verdict = report_runs(copy, ReplayOptions(0)).verdict
    assert verdict.startswith("Mean cost is lowest for agent=validate_all")
    assert verdict.endswith("; n = 8).")


def test_an_agent_that_counts_no_flops_is_not_drawn_as_free():
    point = {"utility": 1.0, "microsteps": 3.0}
    groups = {"counted": [point | {"flops": 9.0}], "uncounted": [point | {"flops": 0.0}]}
    panels = compute_panels(groups, ["flops", "microsteps"])
    assert [list(panel.clouds) for panel in panels] == [["counted"], ["counted", "uncounted"]]


def test_an_unfinished_sweep_neither_averages_nor_ranks_what_is_not_whole(sweep, sweep_command, tmp_path):
    copy = shutil.copytree(sweep, tmp_path / "copy")
    lost = next(path for path in copy.glob("seed1*/run.json") if '"name": "recompute"' in path.read_text())
    (lost.parent / "summary.json").unlink()
    report = report_runs(copy, ReplayOptions(0))
    assert (report.verdict, report.tone) == ("Unfinished: 1 of 6 jobs have no result (1 interrupted).", Tone.UNFINISHED)
    assert block(report, "metrics").rows[0] == ["agent=recompute", 3, "unfinished", "unfinished"]
    assert {row[1] for row in block(report, "compute").table().rows} == {"agent=validate_all"}

    for folder in (copy, lost.parent):  # A report keeps neither from being resumed.
        save(folder, {"report.html": b"", "report/x.csv": b""})
    assert main([*sweep_command, f"out={copy}"]) == 0
    assert report_runs(copy, ReplayOptions(0)).tone is Tone.NEUTRAL


def test_a_training_run_has_its_curves_finished_or_not(tmp_path):
    line = "train env=probe agent=gru trainer.steps=2 trainer.episodes=2 trainer.select_episodes=2 episodes=2"
    assert main([*line.split(), "trainer.select_every=1", "env.queries=[1]", f"out={tmp_path}"]) == 0
    curve = [json.loads(point) for point in (tmp_path / "curve.jsonl").read_text().splitlines()]
    report = report_runs(tmp_path, ReplayOptions(1))
    drawn = {x: y for panel, _, x, y, *_ in block(report, "selection").table().rows if panel == "utility"}
    assert drawn == {point["step"]: point["selection/utility"] for point in curve if "selection/utility" in point}
    first = report.replays.recordings[0]["frames"][0]
    assert max(first["bars"]["policy"], key=lambda bar: bar[1])[0] == first["decisions"][0]["proposal"]

    (tmp_path / "summary.json").unlink()
    assert (
        report_runs(tmp_path, ReplayOptions(1)).verdict
        == "Unfinished: this run is interrupted at update 2, and has no result."
    )
    (tmp_path / "curve.jsonl").unlink()
    with pytest.raises(InputError, match="nothing to report yet"):
        report_runs(tmp_path, ReplayOptions(1))


def test_episodes_that_an_audit_left_blank_are_not_called_repeats(runs, tmp_path):
    copy = shutil.copytree(runs / "returns", tmp_path / "copy")
    rows = (copy / "episodes.csv").read_text().splitlines()
    (copy / "episodes.csv").write_text("\n".join(row for row in rows if ",held_out,3," not in row))
    assert "distinct example" not in " ".join(report_runs(copy, ReplayOptions(0)).reasons)


def test_headroom_says_go_or_stop(tmp_path):
    assert (
        main(["headroom", "env=workflow", "env.steps=[3,3]", "env.depth=[1,2]", "episodes=50", f"out={tmp_path}"]) == 0
    )
    report, summary = report_runs(tmp_path, ReplayOptions(1)), json.loads((tmp_path / "summary.json").read_text())
    assert report.verdict.lower().startswith(summary["verdict"])
    assert block(report, "gains").table().rows[0][2] == summary["metrics"]["headroom"]["mean"]
    assert report.replays.recordings[0]["title"].endswith(f"under {summary['best_simple']}")


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("summary.json", '{"format": 1, "metrics": {"x": {"mean": "1"}}}', "summary.json is damaged: metrics.x.mean"),
        ("run.json", '{"format": 1}', "run.json is damaged: verb"),
        ("episodes.csv", "condition;seed\nintact;0\n", "episodes.csv is damaged"),
        ("episodes.csv", "condition,seed,split,episode\n", "does not list the run's 4 held-out episodes"),
    ],
)
def test_a_damaged_file_is_named(runs, tmp_path, capsys, file, text, message):
    copy = shutil.copytree(runs / "pomdp", tmp_path / "copy")
    (copy / file).write_text(text)
    assert main(["report", str(copy)]) == 1
    assert message in capsys.readouterr().err


def test_only_what_an_earlier_report_wrote_and_nobody_changed_is_replaced(tmp_path):
    def held():
        return {path.name: path.read_bytes() for path in tmp_path.rglob("[!.]*.*")}

    save(tmp_path, {"report.html": b"1", "report/old.csv": b"1", "report/edited.tex": b"1"})
    (tmp_path / "report/edited.tex").write_bytes(b"mine")
    (tmp_path / "report/notes.txt").write_bytes(b"mine")
    before = held()
    with pytest.raises(InputError, match=r"edited\.tex .* has been changed since"):
        save(tmp_path, {"report.html": b"2", "report/edited.tex": b"2"})
    assert held() == before
    save(tmp_path, {"report.html": b"2"})
    assert held() == {"report.html": b"2", "edited.tex": b"mine", "notes.txt": b"mine"}


@pytest.mark.parametrize("own", ["report.html", "report", "report/draft.tex"])
def test_a_users_own_report_is_left_alone(tmp_path, own):
    (tmp_path / own).parent.mkdir(exist_ok=True)
    (tmp_path / own).write_text("mine")
    with pytest.raises(InputError, match="--out"):
        save(tmp_path, {"report.html": b"1"})
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]
