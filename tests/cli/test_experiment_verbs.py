import csv
import json
from pathlib import Path
from statistics import mean

import pytest
import torch

from tensegra.runs.sweeps import read_jobs

TRAIN = "train env=program agent=workspace env.max_steps=6 episodes=3"
TRAIN += " trainer.steps=2 trainer.episodes=4 trainer.select_episodes=2"


def read(path):
    return json.loads(Path(path).read_text())


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def test_train_leaves_a_checkpoint_that_eval_plays_alike(tensegra):
    assert tensegra(f"{TRAIN} agent.gate=global env.latency=[1,2] out=a").status == 0
    assert tensegra("eval checkpoint=a/checkpoint episodes=3 out=b").status == 0
    assert read("a/summary.json")["metrics"] == read("b/summary.json")["metrics"]
    assert read("b/run.json")["config"]["env"]["latency"] == [1, 2]
    assert "oracle labels" in read("b/summary.json")["contract"]["supervision"][0]
    assert [json.loads(line)["step"] for line in Path("a/curve.jsonl").read_text().splitlines()] == [1, 2]
    assert sorted(entry.name for entry in Path().iterdir()) == ["a", "b"]


def test_a_run_is_never_overwritten(tensegra):
    tensegra(f"{TRAIN} out=a")
    before = contents("a")
    other, same = tensegra(f"{TRAIN} seed=1 out=a"), tensegra(f"{TRAIN} out=a")
    assert (other.status, same.status) == (1, 0)
    assert "another run" in other.err
    assert "nothing was changed" in same.err
    assert contents("a") == before


def test_a_sweep_leaves_other_runs_and_files_alone(tensegra):
    line = "eval agent=oracle env=program episodes=1"
    tensegra(f"{line} out=1.10")
    Path("1.10/multirun.yaml").write_text("mine")
    before = contents("1.10")
    assert "another run" in tensegra(f"{line} -m seed=1,2 out=1.10").err
    assert contents("1.10") == before


def test_divergence_is_named(tensegra):
    assert "diverged" in tensegra(f"{TRAIN} trainer.learning_rate=1e30 out=a").err


def test_the_summary_follows_from_the_raw_records(tensegra):
    line = "audit audit=returns checkpoint=builtin:program env.operations=[2,3] env.max_steps=12 episodes=12"
    assert tensegra(f"{line} out=a").status == 0
    summary, records = read("a/summary.json"), list(csv.DictReader(Path("a/episodes.csv").read_text().splitlines()))
    assert summary["format"] == 2
    for condition in ("intact", "drop", "shuffle", "wrong_value"):
        figure = summary["metrics"][f"success/{condition}"]
        assert figure["mean"] == pytest.approx(mean(int(r["success"]) for r in records if r["condition"] == condition))
        assert figure["low"] <= figure["mean"] <= figure["high"]
        assert figure["n"] == 12
    assert 0 < summary["metrics"]["success/shuffle"]["mean"] < 1


def test_a_sweep_changes_the_checkpoints_environment_and_can_be_extended(tensegra):
    for sizes in ("2,3", "3,5"):
        assert tensegra(f"eval -m checkpoint=builtin:program env.executed={sizes} episodes=2 out=s").status == 0
    jobs = {job.settings["env"]["executed"]: read(f"s/{job.folder}/summary.json") for job in read_jobs(Path("s"))}
    success = {size: summary["metrics"]["success"] for size, summary in jobs.items()}
    assert {size: (figure["mean"], figure["n"]) for size, figure in success.items()} == dict.fromkeys((2, 3, 5), (1, 2))


def test_a_fixed_budget_replaces_the_stop_head(tensegra):
    tensegra("eval checkpoint=builtin:program halting=fixed halting.max_total_steps=20 env.executed=2 episodes=4 out=a")
    metrics = read("a/summary.json")["metrics"]
    assert (metrics["microsteps"]["mean"], metrics["success"]["mean"]) == (20, 1)


@pytest.mark.parametrize(("agent", "success"), [("oracle", 1), ("random", 0)])
def test_agents_that_need_no_training(tensegra, agent, success):
    assert tensegra(f"eval agent={agent} env=program env.executed=8 env.shape=tree episodes=4 out=a").status == 0
    assert read("a/summary.json")["metrics"]["exact"]["mean"] == success


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "unknown verb 'trian'"),
        ("train trainer.stpes=1", "did you mean 'steps'"),
        ("train sede=1", "'sede'"),
        ("train env=progam", "unknown env 'progam'; choose from"),
        ("train +agent.wdith=3", "did you mean 'width'"),
        ("train agent.width=50", "multiple"),
        ("train trainer.steps=many", "steps: input should be a valid integer"),
        ("train algorithm=magic", "unknown algorithm"),
        ("train agent=oracle", "nothing to train"),
        ("train device=abacus", "unknown device"),
        ("train seed=-1", "seed"),
        ("train 'seed=(('", "cannot read"),
        ("train seed=0,1", "multirun"),
        ("train trainer=3", "group of settings"),
        ("train imitation=3", "group of settings"),
        ("train env.operations=8", "such as [1,8]"),
        ("eval env=3", "takes a name"),
        ("eval checkpoint=builtin:program agent.returns=once", "fixes its agent"),
        ("audit checkpoint=builtin:program env.shape=chain", "computed condition"),
        ("audit agent=oracle env=program", "hidden state"),
        ("eval agent=oracle env=program env.shape=a", "unknown shape"),
        ("eval", "checkpoint=C"),
        ("eval agent=random", "env=NAME"),
        ("eval agent=workspace env=program", "needs training"),
        ("eval checkpoint=nowhere", "does not exist"),
        ("eval checkpoint=builtin:program env.shpae=tree", "did you mean 'shape'"),
        ("eval checkpoint=builtin:program episodes=0", "episodes"),
        ("audit audit=retruns checkpoint=builtin:program", "unknown audit"),
        pytest.param(
            "train device=cuda", "not available", marks=pytest.mark.skipif(torch.cuda.is_available(), reason="has one")
        ),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(tensegra, line, message):
    outcome = tensegra(f"{line} out=a")
    assert outcome.status == 1
    assert message in outcome.err
    assert outcome.err.count("\n") == 1
    assert list(Path().iterdir()) == []
