"""`tensegra status` and `load_runs`, on folders written by hand."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from rich.text import Text

from tensegra.runs import load_runs
from tensegra.runs.manifest import Manifest, Note, Planned

STATES = {
    "study/done": "finished",
    "study/deep/live": "running",
    "study/deep/dead": "interrupted",
    "study/early": "failed",
    "study/queued": "pending",
    "[red]alone": "failed",
}


def write(path, **content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"format": 1, **content}))


def attempt(end, seconds, peak, error=None):
    figures = {"wall_seconds": seconds, "cpu_seconds": seconds / 2, "peak_memory_bytes": peak}
    return {**figures, "device": "cuda:1", "exit": end, "error": error}


@pytest.fixture
def root(tmp_path):
    root, names = tmp_path / "all", [name.removeprefix("study/") for name in STATES][:5]
    configs = {name: {"seed": i, "device": "auto", "trainer": {"steps": 9}} for i, name in enumerate(names)}
    manifest = Manifest(root / "study")
    manifest.add({n: Planned("train", [f"seed={c['seed']}", "trainer.steps=9"], c) for n, c in configs.items()})
    manifest.write("early", Note("x", ended=True, error="no [/such] file"))
    for name in names[:3]:
        write(manifest.out / name / "run.json", verb="train", config=configs[name])
        write(manifest.out / name / "receipts.json", attempts=[attempt("killed", 60, 9), attempt("running", 5, 7)])
        (manifest.out / name / "curve.jsonl").write_text('{"step": 3}\n{"step": 4}\n{"ste')
    write(root / "study/done/summary.json", metrics={"success": {"mean": 0.75, "low": 0.5, "high": 0.9, "n": 8}})
    write(root / "[red]alone/run.json", verb="eval", config={"seed": 0})
    write(root / "[red]alone/receipts.json", attempts=[attempt("failed", 1, 1, "diverged")])
    (root / "study/deep/dead/.lock").touch()
    with FileLock(root / "study/deep/live/.lock"):
        yield root


def test_the_table_has_each_jobs_state_differences_progress_time_and_result(root, tensegra, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lines = [" ".join(line.split()) for line in tensegra("status all").out.splitlines()]
    assert lines[1:] == [
        "study/done seed=0 finished 4/9 0:01:05 success 0.75 (n = 8)",
        "study/deep/live seed=1 running 4/9 0:01:05",
        "study/deep/dead seed=2 interrupted 4/9 0:01:05",
        "study/early seed=3 failed",
        "study/queued seed=4 pending",
        "[red]alone failed 0:00:01",
        "1 finished, 2 failed, 1 interrupted, 1 running, 1 pending",
        "study/early failed: no [/such] file",
        "[red]alone failed: diverged",
    ]


@pytest.mark.parametrize(("name", "shown"), [("train/arm/seed{}", False), ("seed{}-0123456789ab", True)])
def test_settings_too_long_for_the_terminal_are_left_out_where_folders_name_the_jobs(
    tensegra, monkeypatch, name, shown
):
    monkeypatch.setenv("COLUMNS", "80")
    Manifest(Path("s")).add({name.format(i): Planned("train", [f"note={str(i) * 200}"], {}) for i in range(2)})
    table = tensegra("status s").out
    assert ("1" * 200 in table, max(map(len, table.splitlines())) > 80) == (shown, shown)
    assert "1" * 200 in tensegra("status s --json").out


def test_a_long_folder_is_folded_to_fit_a_terminal(tensegra, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    monkeypatch.setenv("FORCE_COLOR", "1")
    Manifest(Path("s")).add({"x" * 90: Planned("train", [], {})})
    table = Text.from_ansi(tensegra("status s").out).plain
    assert table.count("x") == 90
    assert max(map(len, table.splitlines())) <= 60


def test_json_comes_without_torch(root):
    script = "import sys; from tensegra.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", script, "status", root, "--json"], capture_output=True, check=True)
    assert {job["folder"]: job["state"] for job in map(json.loads, done.stdout.splitlines())} == STATES


def test_the_frame_has_a_row_for_each_job(root):
    runs = load_runs(root).set_index("folder")
    assert runs.state.to_dict() == STATES
    columns = ["trainer.steps", "metrics.success.low", "attempts", "cpu_seconds", "peak_memory_bytes", "device"]
    assert list(runs.loc["study/done", columns]) == [9, 0.5, 2, 32.5, 9, "cuda:1"]
    assert runs["metrics.success.mean"].count() == 1
    assert list(load_runs(root / "study/deep").folder) == ["live", "dead"]


def test_one_damaged_folder_hides_no_other(root):
    (root / "study/done/summary.json").write_text("{")
    runs = load_runs(root)
    assert list(runs.state) == ["failed", *list(STATES.values())[1:]]
    assert "truncated" in runs.error[0]


def test_a_wrong_folder_or_a_newer_manifest_gets_one_line(root, tensegra):
    Path("empty").mkdir()
    write(root / "study/.sweep/manifest.json", format=2)
    for folder, message in {"nowhere": "not a folder", "empty": "holds no run", "all": "upgrade"}.items():
        outcome = tensegra(f"status {folder}")
        assert outcome.status == 1
        assert message in outcome.err
