"""A problem's run in the terminal, in its folder, in its report and under audit."""

import importlib
import json
import sys
from pathlib import Path

import pytest

from tensegra import InputError, Problem, fit
from tensegra.analysis.episode_viewer import ReplayOptions, record
from tensegra.analysis.reports.folders import report_runs

HOSTILE = "[bold]<img src=x onerror=window.hit=1>"
OPERATIONS = """
from typing import Annotated
from tensegra.symbolic import Adds, Consumed

def join(own: str, other: Consumed[str]) -> str:
    return own + other

def note(own: str) -> Annotated[str, Adds("note")]:
    return own.upper()

def _teach(graph):
    others = [other for other in graph[0] if other in (1, 2)]
    return {0: (join, 0, others[0])} if others else {0: (note, 0)} if len(graph) == 1 else {}
"""
PROBLEM = "env=problem env.operations=words env.train=train.jsonl"


def line(number):
    nodes = [{"id": at, "symbol": HOSTILE, "value": text} for at, text in enumerate((str(number), "</td>", "c"))]
    nodes[0]["answer"] = f"{number}</td>c" if number != 101 else "?"
    edges = [{"source": at, "target": at + 1, "relation": "next"} for at in range(2)]
    return json.dumps({"directed": True, "nodes": nodes, "edges": edges}) + "\n"


@pytest.fixture(autouse=True)
def folder(tensegra, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("words.py").write_text(OPERATIONS)
    Path("train.jsonl").write_text("".join(map(line, range(20))))
    Path("test.jsonl").write_text("".join(map(line, range(100, 104))))
    yield
    sys.modules.pop("words", None)


@pytest.fixture
def command():
    return f"eval {PROBLEM} env.test={Path.cwd()}/test.jsonl env.teacher=_teach agent=oracle out=run"


def test_the_terminal_and_the_folder_have_the_procedure_and_no_path(tensegra, command):
    printed = tensegra(command).out
    assert f"{HOSTILE}  join(self, next)" in printed
    assert "Episode 0 (.../test.jsonl, line 1) took 3 commits" in printed
    assert tensegra(command).out == printed
    text = Path("run/procedure.json").read_text()
    stored = json.loads(text)
    assert (stored["format"], [one["wrong_answers"] for one in stored["derivations"]]) == (1, [0, 1])
    assert str(Path.cwd()) not in text
    assert tensegra("verify run").status == 0

    for change, message in (({"format": 99}, "upgrade"), ({"meanings": []}, "damaged at meanings")):
        Path("run/procedure.json").write_text(json.dumps(stored | change))
        assert message in tensegra("report run --episodes 0").err.lower()
    Path("run/procedure.json").unlink()
    assert "What was learned" not in [
        one.title for one in report_runs(Path("run"), ReplayOptions(0)).results if one.blocks
    ]


def test_fit_gives_the_trained_agents_own_procedure_and_not_its_teachers():
    sys.path.insert(0, str(Path.cwd()))
    words = importlib.import_module("words")
    problem = Problem(words, "train.jsonl", "test.jsonl", teacher=words._teach)
    result = fit(problem, trainer={"steps": 2, "episodes": 4, "select_episodes": 2})
    assert sum(row.commits for row in result.meanings.rows) == result.episodes["commits"].sum()
    for episode, figures in result.episodes.iterrows():
        found = result.derivation(episode)
        assert (found.total_commits, found.right) == (figures["commits"] + figures["rejected"], figures["success"])
        assert found.origin.endswith(f"line {episode + 1}")
    with pytest.raises(InputError, match="episode must be 0 to 3"):
        result.derivation(4)


def test_the_page_shows_it_as_text_and_the_viewer_follows_the_graph(tensegra, command, tab):
    assert tensegra(command).status == tensegra("report run --trust-code").status == 0
    errors = []
    tab.on("pageerror", errors.append)
    tab.goto(Path("run/report.html").absolute().as_uri())
    learned = tab.locator("section", has_text="What each symbol came to mean").text_content()
    assert all(text in learned for text in (HOSTILE, "join('101', '</td>')", "WRONG"))
    drawn = []
    for key in ("Home", "End"):
        tab.press("#viewer", key)
        drawn.append([tab.locator(f"#graph .{kind}:not(.gone)").count() for kind in ("node", "edge")])
    assert drawn == [[3, 2], [2, 2]]
    assert "should be '?'" in tab.text_content("#listing")
    assert (tab.evaluate("document.images.length"), errors) == (0, [])


def test_an_example_that_outgrows_the_viewer_is_left_out_of_it_alone(tensegra, command, monkeypatch):
    monkeypatch.setattr(record, "MAX_CANDIDATES", 3)
    tensegra(command)
    report = report_runs(Path("run"), ReplayOptions(4, trust_code=True))
    assert not report.replays.recordings
    assert "it has 4 candidates" in report.replays.notes[0]
    assert report.results[1].blocks


@pytest.mark.parametrize("executor", ["true", "false"])
def test_each_audit_runs_or_says_why_not(tensegra, executor):
    played = f"{PROBLEM} env.test=test.jsonl env.max_steps=4 env.executor={executor} agent=random"
    assert tensegra(f"audit audit=all {played} out=all").status == 0
    summary = json.loads(Path("all/summary.json").read_text())
    assert "has no oracle" in summary["skipped"]["trajectory"]
    assert ("returns" in summary["audits"]) == (executor == "true")
    assert "structure/effect/permuted" in summary["metrics"]
    assert "structure/effect/reordered" not in summary["metrics"]
    assert report_runs(Path("all"), ReplayOptions(1, trust_code=True)).replays.recordings


def test_with_a_teacher_the_trajectory_audit_judges_decisions(tensegra):
    played = f"{PROBLEM} env.test=test.jsonl env.teacher=_teach agent=oracle"
    assert "No episode has a wrong decision (n = 4)" in tensegra(f"audit audit=trajectory {played} out=a").out
