import json
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from torch import nn

from tensegra import InputError
from tensegra.cli import compose
from tensegra.jobs.evaluation import eval_job
from tensegra.jobs.headroom import headroom_job
from tensegra.jobs.training import train_job
from tensegra.registry import Kind, register
from tensegra.rollout import Contract, Examples, Spec
from tensegra.runs import load_checkpoint


@dataclass(frozen=True)
class Slope:
    """A task: y = slope × x, with the slope in a file."""

    table: str
    spec = Spec(features=1, operations=())

    @property
    def files(self):
        return {"table": self.table}

    def examples(self, episodes):
        inputs = episodes.uniform("x", shape=(1,))
        return Examples(inputs, float(Path(self.table).read_text()) * inputs)

    def losses(self, prediction, targets):
        return {"error": (prediction - targets).square().mean()}

    def scores(self, prediction, targets):
        return {"utility": -(prediction - targets).square()[:, 0]}


class Line(nn.Module):
    contract = Contract(inputs=("x",))

    def __init__(self, spec):
        super().__init__()
        self.layer = nn.Linear(spec.features, 1)

    def predict(self, inputs):
        return self.layer(inputs)


@pytest.fixture(scope="module")
def defaults():
    return compose("train", ["algorithm=supervised", "trainer.steps=2", "trainer.learning_rate=0.3", "episodes=8"])


@pytest.fixture
def settings(defaults, tmp_path, monkeypatch, own_registry):
    monkeypatch.chdir(tmp_path)
    register(Kind.ENVIRONMENT, Slope, "slope")
    register(Kind.AGENT, Line, "line")
    Path("slope.txt").write_text("3")
    return defaults | {"env": {"name": "slope", "table": "slope.txt"}, "agent": {"name": "line"}}


def read(path):
    return json.loads(Path(path).read_text())


def test_a_task_is_trained_and_its_checkpoint_carries_the_results(settings):
    train_job(settings | {"trainer": settings["trainer"] | {"steps": 80, "episodes": 8}}, Path("a"))
    eval_job(settings | {"agent": None, "env": None, "checkpoint": "a"}, Path("b"))
    checkpoint, utility = load_checkpoint("a"), read("a/summary.json")["metrics"]["utility"]
    assert checkpoint.weights["layer.weight"].item() == pytest.approx(3, abs=0.2)
    assert read("b/summary.json")["metrics"]["utility"] == utility == vars(checkpoint.results["utility"])
    assert read("a/run.json")["contract"]["supervision"] == ["the task's targets"]


def test_results_on_the_selection_split_stay_off_the_checkpoint(settings):
    for split in ("selection", "held_out"):
        train_job(settings | {"split": split}, Path(split))
    assert not load_checkpoint("selection").results
    assert load_checkpoint("selection").digest == load_checkpoint("held_out").digest


def test_a_declared_input_file_that_has_changed_is_named(settings):
    train_job(settings, Path("a"))
    Path("slope.txt").write_text("4")
    with pytest.raises(InputError, match=r'input files have changed since: env\.table="slope\.txt"'):
        train_job(settings, Path("a"))


def test_the_pairing_tells_seeds_and_schedules_apart(settings):
    arms = {
        "base": {},
        "rate": {"trainer": settings["trainer"] | {"learning_rate": 0.1}},
        "regrouped": {"trainer": settings["trainer"] | {"steps": 4, "episodes": 16}},
        "seed": {"seed": 1},
    }
    for name, changes in arms.items():
        train_job(settings | changes, Path(name))
    base, rate, regrouped, seed = (read(f"{name}/summary.json")["pairing"] for name in arms)
    assert base == rate
    assert base["shapes"] == {"layer.weight": "1x1", "layer.bias": "1"}
    assert base["initial_weights"] == regrouped["initial_weights"]
    assert not base["initial_weights"].items() & seed["initial_weights"].items()
    assert len({arm["batches"] for arm in (base, regrouped, seed)}) == 3


def test_what_the_environment_draws_does_not_move_the_initial_weights(settings, monkeypatch):
    train_job(settings, Path("a"))
    monkeypatch.setattr(Slope, "files", property(lambda task: {"table": task.table, "none": torch.rand(1).grad}))
    train_job(settings, Path("b"))
    assert read("a/summary.json")["pairing"] == read("b/summary.json")["pairing"]


def test_the_receipts_command_runs_the_job_again(tensegra):
    launcher = "launcher=basic hydra/launcher=basic"
    assert (
        tensegra(f"eval -m agent=random env=pomdp env.max_steps=2 episodes=2 seed=3 out=sweep {launcher}").status == 0
    )
    (job,) = Path("sweep").glob("seed3-*")
    program, *arguments, out = read(job / "receipts.json")["attempts"][0]["command"]
    assert (program, Path(out.removeprefix("out=")).resolve()) == ("tensegra", job.resolve())
    assert "launcher" not in " ".join(arguments)
    assert tensegra(f"{' '.join(arguments)} out=again").status == 0
    assert read("again/run.json")["config_hash"] == read(job / "run.json")["config_hash"]
    assert read("again/receipts.json")["attempts"][0]["command"] == ["tensegra", *arguments, "out=again"]


@pytest.mark.parametrize(
    ("job", "changes", "message"),
    [
        (train_job, {"agent": {"name": "workspace"}}, "slope is a supervised task, and agent workspace acts"),
        (train_job, {"agent": {"name": "active_inference"}}, "agent active_inference acts"),
        (train_job, {"env": {"name": "program"}}, "agent line predicts .* cannot act in the environment program"),
        (train_job, {"algorithm": "imitation"}, "imitation needs an environment.*algorithm=supervised"),
        (train_job, {"algorithm": "ppo"}, "ppo needs an environment"),
        (headroom_job, {"agent": None}, "headroom needs an environment"),
        (train_job, {"save_every": {"steps": 0}}, "save_every: steps must be positive"),
        (train_job, {"logger": {"name": "wandb", "mode": "ofline"}}, "'online' or 'offline'"),
        (train_job, {"precision": "fp16"}, "'fp32' or 'bf16'"),
        (train_job, {"revision": "main"}, "give init_from too"),
        (train_job, {"revision": "main", "init_from": "builtin:program"}, "only a Hub repository"),
        (train_job, {"revision": 1.1, "init_from": "builtin:program"}, "quote it"),
    ],
)
def test_a_mistake_is_named_before_any_folder_is_made(settings, job, changes, message):
    with pytest.raises(InputError, match=message):
        job(settings | changes, Path("a"))
    assert not Path("a").exists()
