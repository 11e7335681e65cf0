"""One small study, run with a job that fails and then resumed."""

import csv
import gzip
import hashlib
import io
import json
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace

import numpy as np
import pytest

from tensegra.cli import main
from tensegra.experiments import analyse
from tensegra.experiments.records import locked
from tensegra.jobs import training
from tensegra.runs import load_checkpoint

PROTOCOL = """\
format: 1
question: Does it run?
seeds: [0]
evaluation_seed: 7
settings: [env=program, "env.operations=[1,2]", trainer.episodes=2, trainer.select_episodes=2]
arms:
  net: {settings: [agent.width=12]}
  brief: {weights: net, settings: [halting=fixed, halting.max_total_steps=1]}
  oracle: {settings: [agent=oracle]}
splits:
  longer: {settings: ["env.operations=[2,4]"]}
endpoints:
  steps: {split: longer, metric: microsteps, better: lower}
contrasts:
  saved: {endpoint: steps, arm: net, baseline: [brief, oracle], above: 0}
"""


def command(*arguments):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as errors:
        return SimpleNamespace(status=main(["study", *arguments]), out=out.getvalue(), errors=errors.getvalue())


def read(path):
    return json.loads(path.read_bytes())


def jobs(out):
    return [json.loads(line) for line in gzip.decompress((out / "records/jobs.jsonl.gz").read_bytes()).splitlines()]


def column(folder, name):
    return [float(row[name]) for row in csv.DictReader((folder / "episodes.csv").read_text().splitlines())]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    (folder / "small.yaml").write_text(PROTOCOL)
    out, train = folder / "my out", training.train_job
    line = [f"study={folder / 'small.yaml'}", f"out={out}", "seeds=[4,2]", "episodes=6", "trainer.steps=1"]

    def fail_once(settings, path):
        if settings["seed"] == 4:
            raise RuntimeError(f"lost {path}")
        train(settings, path)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "train_job", fail_once)
        patch.setattr(analyse, "draw", lambda *_: None)
        first = command(*line)
    first.summary, first.marked = read(out / "records/summary.json"), (out / "summary.json").exists()
    return SimpleNamespace(out=out, line=line, first=first, second=command(*line, "device=cpu", "save_every.steps=9"))


def test_a_failed_job_loses_no_other_and_nothing_is_averaged_without_it(study):
    first = study.first
    assert (first.status, first.marked, first.summary["finished"]) == (1, False, False)
    assert first.summary["unfinished"] == ["train/net/seed4", "eval/net/longer/seed4", "eval/brief/longer/seed4"]
    assert list(first.summary["metrics"]) == ["steps/oracle"]
    assert first.summary["contrasts"]["saved/oracle"]["met"] is None
    assert "Unfinished: 3 of 7 jobs" in first.out
    assert "train/net/seed4: RuntimeError: lost" in first.errors


def test_repeating_the_command_runs_only_what_is_left_and_a_missed_gate_is_a_result(study):
    assert study.second.status == 0, study.second.errors
    assert [len(job["receipts"]) for job in jobs(study.out)] == [1] * 7
    assert "NOT MET" in study.second.out
    assert (study.out / "records/table.md").read_text(encoding="utf-8") in study.second.out
    pictures = {path.stem for path in (study.out / "records").glob("*.png")}
    assert pictures == {"endpoints", "contrasts", "training", "loss"}


def test_the_figures_are_those_of_the_run_folders(study):
    summary = read(study.out / "summary.json")
    steps = [np.mean(column(study.out / f"eval/net/longer/seed{seed}", "microsteps")) for seed in (4, 2)]
    ceiling = np.mean(column(study.out / "eval/oracle/longer/all_seeds", "microsteps"))
    assert summary["format"] == 1
    assert summary["metrics"]["steps/brief"].items() >= {"mean": 1, "high": 1, "n": 6}.items()
    assert summary["contrasts"]["saved/oracle"]["gain"]["per_seed"] == pytest.approx(ceiling - np.array(steps))
    assert summary["contracts"]["oracle"]["inputs"] == ["the environment's hidden state"]
    assert summary["cpu_seconds"] > 0


def test_every_arm_and_seed_plays_the_same_programs(study):
    folders = [study.out / job["folder"] for job in jobs(study.out) if job["verb"] == "eval"]
    sizes = {tuple(column(folder, "executed")) for folder in folders}
    assert len(folders) == 5
    assert len(sizes) == 1
    assert len(set(*sizes)) > 1


def test_the_records_name_no_place_and_their_hashes_can_be_checked(study):
    def sha256(content):
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

    for file in (study.out / "records").iterdir():
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        assert study.out.parent.name.encode() not in content
    frozen = read(study.out / "records/protocol.json")
    assert (frozen["seeds"], frozen["overrides"]) == ([4, 2], ["trainer.steps=1"])
    assert sha256(frozen) == read(study.out / "summary.json")["protocol_hash"]
    first, *_, last = recorded = jobs(study.out)
    assert [job["config_hash"] for job in recorded] == [sha256(job["config"]) for job in recorded]
    assert first["config_hash"] == read(study.out / first["folder"] / "run.json")["config_hash"]
    assert (first["config"]["split"], last["config"]["checkpoint"]) == ("selection", "train/net/seed2/checkpoint")


def test_the_raw_records_alone_give_the_same_analysis_without_torch(study, tmp_path):
    for name in ("study.json", "protocol.json", "jobs.jsonl.gz", "episodes.csv.gz"):
        shutil.copy(study.out / "records" / name, tmp_path)
    script = f"""
import sys
from tensegra.cli import main
from tensegra.experiments import analyse
analyse.draw = lambda *_: None
assert main(["study", {f"analyse={tmp_path}"!r}]) == 0 and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "summary.json").read_bytes() == (study.out / "summary.json").read_bytes()


@pytest.mark.parametrize("removed", ["nothing", "eval"])
def test_a_moved_out_keeps_its_results_even_without_its_run_folders(study, tmp_path, monkeypatch, removed):
    monkeypatch.setattr(analyse, "draw", lambda *_: None)
    moved = shutil.copytree(study.out, tmp_path / "moved", ignore=shutil.ignore_patterns(removed, "table.md"))
    assert command(f"analyse={moved}").status == 0
    assert (moved / "records/table.md").read_bytes() == (study.out / "records/table.md").read_bytes()
    assert jobs(moved) == jobs(study.out)
    assert main(["verify", str(moved)]) == 0


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("trainer.steps=2", "differs from it in overrides"),
        ("episodes=7", "differs from it in splits.longer.episodes"),
        ("seeds=[1,1]", "the command line: seeds: 1 is given twice"),
        ("study=absent", "neither a protocol file nor a shipped study"),
        ("analyse=x", "give analyse=DIR alone"),
        ("-m", "a study takes no -m"),
        ("logger=nowhere", "the command line: unknown logger"),
    ],
)
def test_a_changed_protocol_or_a_mistake_is_refused(study, extra, message):
    refused = command(*study.line, extra)
    assert refused.status == 1
    assert message in refused.errors


def test_a_folder_that_is_in_use_or_holds_other_files_is_refused(study):
    with locked(study.out):
        assert "in use by another study command" in command(f"analyse={study.out}").errors
    assert "already holds other files" in command(*study.line, f"out={study.out.parent}").errors
    assert "neither a study's out nor" in command(f"analyse={study.out.parent}").errors


def test_an_arm_trains_on_from_the_checkpoint_of_another_in_its_own_seed(tmp_path, monkeypatch):
    monkeypatch.setattr(analyse, "draw", lambda *_: None)
    protocol = """\
format: 1
question: Does it go on?
seeds: [0, 1]
settings: [env=probe, "env.queries=[1]", env.max_steps=3, agent=gru, agent.width=8, trainer.steps=1, trainer.episodes=2,
           trainer.select_episodes=2]
arms:
  later: {init_from: first, settings: [algorithm=ppo]}
  first: {}
splits:
  test: {episodes: 2, arms: [later]}
endpoints:
  utility: {split: test, metric: utility}
"""
    (file := tmp_path / "protocol.yaml").write_text(protocol.replace("algorithm=ppo", "agent.width=16"))
    out = tmp_path / "out"
    assert "trains the same agent" in command(f"study={file}", f"out={out}").errors
    file.write_text(protocol)
    with monkeypatch.context() as patch:
        patch.setattr(training, "train_job", lambda *_: 1 / 0)
        assert command(f"study={file}", f"out={out}").status == 1
    assert not (out / "train/later").exists()
    assert not (out / "eval").exists()

    assert command(f"study={file}", f"out={out}").status == 0
    for seed, job in enumerate(job for job in jobs(out) if job["folder"].startswith("train/later")):
        assert job["config"]["init_from"] == f"train/first/seed{seed}/checkpoint"
        assert job["inputs"]["init_from"] == load_checkpoint(out / f"train/first/seed{seed}").digest
    assert main(["verify", str(out)]) == 0
