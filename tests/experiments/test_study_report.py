"""The report that ends a study, and that of an unfinished one or of its records alone."""

import json
import shutil
from pathlib import Path

import pytest

from tensegra.analysis.episode_viewer import ReplayOptions
from tensegra.analysis.plots import Plot
from tensegra.analysis.reports.document import Tone
from tensegra.cli import main
from tensegra.experiments import analyse
from tensegra.experiments.findings import answer
from tensegra.experiments.plots import plots
from tensegra.experiments.study_report import study_report

RESULTS = Path(__file__).parents[2] / "experiments/results"
PROTOCOL = """\
format: 1
question: Is <b>checking</b> worth it?
seeds: [0, 1]
settings: [env=workflow, "env.steps=[3,4]", "env.depth=[1,2]", env.foreign=0.5]
arms:
  careful: {settings: [agent=validate_all]}
  careless: {settings: [agent=reuse_by_key]}
splits:
  test: {episodes: 6}
endpoints:
  success: {split: test, metric: success}
contrasts:
  safer: {endpoint: success, arm: careful, baseline: careless, above: 0}
targets:
  reliable: {endpoint: success, arm: careless, at_least: 0.99}
"""


@pytest.fixture(scope="module")
def no_html_report():
    """In place of the fixture that leaves it out."""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    (folder / "checks.yaml").write_text(PROTOCOL)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(analyse, "draw", lambda *_: None)
        assert main(["study", f"study={folder / 'checks.yaml'}", f"out={folder / 'out'}"]) == 0
    return folder / "out"


def test_a_study_ends_with_its_report_and_still_verifies(out):
    page = (out / "report.html").read_text(encoding="utf-8")
    places = ("success, with a gain of", "meets 1 of the 2 criteria", "0.99 is not met", "<svg", "CPU seconds")
    assert sorted(places, key=page.index) == list(places)
    assert "Is &lt;b&gt;checking&lt;/b&gt; worth it?" in page
    assert "careless on test, seed 0: episode" in page
    gain = json.loads((out / "summary.json").read_text())["contrasts"]["safer/careless"]["gain"]
    figures = ",".join(map(str, [gain["mean"], gain["low"], gain["high"], gain["n"], *gain["per_seed"]]))
    assert (out / "report/contrasts.csv").read_text().splitlines()[1] == f"success,careful over careless,{figures}"
    assert "at least 0.99: NOT MET" in (out / "report/targets.tex").read_text()
    assert main(["verify", str(out)]) == 0


def test_the_records_alone_give_the_same_verdict_and_say_why_they_show_no_episode(out):
    whole, kept = study_report(out, ReplayOptions(0)), study_report(out / "records", ReplayOptions(4))
    assert (kept.verdict, kept.reasons, kept.tone) == (whole.verdict, whole.reasons, Tone.MIXED)
    assert "hold no checkpoint" in kept.replays.notes[0]


def test_an_unfinished_study_has_no_figure_for_an_arm_that_lacks_a_seed(out, tmp_path):
    copy = shutil.copytree(out, tmp_path / "out", ignore=shutil.ignore_patterns("records", "report*"))
    (copy / "eval/careless/test/seed1/summary.json").unlink()
    found = study_report(copy, ReplayOptions(0))
    assert (found.verdict, found.tone) == ("Unfinished: 1 of 8 jobs have no result.", Tone.UNFINISHED)
    drawn = {b.name: b.table().rows for section in found.results for b in section.blocks if isinstance(b, Plot)}
    assert {row[1]: row[2] for row in drawn["endpoints"]} == {"careful": 1.0, "careless": None}
    assert {row[1] for row in drawn["compute"]} == {"careful"}
    assert not (copy / "records").exists()


def test_the_answer_says_which_side_each_interval_is_on_and_hides_no_missed_gate(out):
    summary = json.loads((out / "summary.json").read_text())
    contrast = summary["contrasts"].pop("safer/careless")
    for name, low, high, n in (("level", -1, 1, 6), ("better", -2, -1, 6), ("worse", 1, 2, 6), ("once", 1, 2, 1)):
        gain = {"mean": (low + high) / 2, "low": low, "high": high, "n": n, "per_seed": [low, high]}
        summary["contrasts"][f"safer/{name}"] = contrast | {"baseline": name, "gain": gain, "met": name == "worse"}
    verdict, _, _ = answer(summary)
    assert verdict.startswith(
        "On the split test, careful beats worse in success, with a gain of 1.5 (95% interval 1 to"
    )
    for words in ("is behind better", "not clearly better or worse than level", "to be ranked against once"):
        assert words in verdict
    summary["gates"] = {"sound": {"contrasts": [], "targets": ["reliable"], "met": False}}
    verdict, reasons, tone = answer(summary)
    assert ("for careless." in verdict, tone) == (True, Tone.BAD)
    assert reasons[0].endswith("The gate sound is not met.")


@pytest.mark.parametrize("path", sorted(RESULTS.glob("*/summary.json")), ids=lambda path: path.parent.name)
def test_a_shipped_study_has_an_answer_and_repeats_no_label_in_a_panel(path):
    summary = json.loads(path.read_text(encoding="utf-8"))
    assert answer(summary)[0].startswith("On the split ")
    drawn = plots(summary, [])
    for plot in (*drawn["contrasts"], *drawn["endpoints"]):
        labels = [(panel.title, row.label) for panel in plot.panels for row in panel.rows]
        assert len(set(labels)) == len(labels)
