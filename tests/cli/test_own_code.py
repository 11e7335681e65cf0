"""Commands on code that the user wrote: its mistakes, its unusual layers, and edits to it."""

import json
import sys
from pathlib import Path

import pytest

QUICK = "trainer.steps=1 trainer.episodes=2 trainer.select_episodes=2 episodes=2"
OWN = """
import torch
from torch import nn

from layers import squash
from parity import Parity
from tensegra.agents import WorkspaceAgent

class Cell(nn.Module):
    priors = "one line"

    def __init__(self, width, hidden=16):
        super().__init__()
        self.first, self.tied = nn.Linear(width, width), nn.Linear(width, width)
        self.tied.weight = self.first.weight
        self.normed = nn.utils.parametrizations.spectral_norm(nn.Linear(width, width))
        self.spare = nn.Linear(hidden, hidden)

    def forward(self, state, inputs, read):
        return squash(self.normed(self.tied(self.first(inputs + read(state)))))

class Lazy(Cell):
    def __init__(self, width):
        super().__init__(width)
        self.normed = nn.LazyLinear(width)

class Doubles(Cell):
    def forward(self, state, inputs, read): return inputs.double()

class NoAction(Parity):
    def step(self, state): ...

class Gymlike(Parity):
    def step(self, state, action): return state, 0.0, False, False

class Unbatched(Parity):
    def metrics(self, state): return {"success": 1.0}

class Raw(Parity):
    def observe(self, state): return state["bits"]

class Mistaught(Parity):
    def labels(self, state): return state["bits"]

class Audit:
    def population(self, subject): return subject.env
    def run(self, subject): return {}

class Unmade(Parity):
    def __init__(self): raise KeyError("bits")

class Forgetful(WorkspaceAgent):
    def act(self, observation, memory, context): return super().act(observation, memory and memory.nope, context)

class Algorithm:
    def supervision(self, env): return ()
    def update(self, env, agent): ...
"""


@pytest.fixture(autouse=True)
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("mine.py").write_text(OWN)
    Path("layers.py").write_text("from constants import SCALE\ndef squash(x): return (SCALE * x).tanh()")
    Path("constants.py").write_text("import wandb\nSCALE = 2")
    Path("wandb").mkdir()
    Path("wandb/copied.py").touch()
    Path("parity.py").write_text((Path(__file__).parents[2] / "examples/parts/parity.py").read_text())
    yield
    for module in ("mine", "layers", "constants", "parity"):
        sys.modules.pop(module, None)


def test_shared_and_computed_weights_train_and_every_loose_file_counts(tensegra):
    assert tensegra(f"train env._target_=parity.Parity agent.cell._target_=mine.Cell {QUICK} out=o").status == 0
    run = json.loads(Path("o/run.json").read_text())
    assert sorted(run["source"]["plugins"]) == ["constants.py", "layers.py", "mine.py", "parity.py"]
    assert "one line" in run["contract"]["priors"]


def test_an_audit_must_give_findings(tensegra):
    outcome = tensegra("audit audit._target_=mine.Audit env=pomdp agent=random episodes=2 out=o")
    assert (outcome.status, "expected run to give Findings, got dict" in outcome.err) == (1, True)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("agent.cell._target_=mine.Cell agent.cell.hidden=big", "cell mine.Cell failed as it was built: TypeError"),
        ("agent.cell._target_=mine.Lazy", "cell mine.Lazy: normed.weight has no shape yet"),
        ("agent.cell._target_=mine.Doubles", "cell mine.Doubles: expected it to give a float32 tensor"),
        ("agent.cell._target_=yaml.Cell", "another module called yaml is already in use"),
        ("agent.cell._target_=broken.Cell", "ZeroDivisionError: division by zero (broken.py, line 2)"),
        ("env._target_=mine.NoAction", "mine.NoAction has step(state); expected step(state, action)"),
        ("env._target_=mine.Gymlike", "mine.Gymlike: expected step to give Transition"),
        ("env._target_=mine.Unbatched", "mine.Unbatched: expected the metric success to be a tensor"),
        ("env._target_=mine.Raw", "mine.Raw: expected observe to give Observation"),
        ("env._target_=mine.Mistaught", "mine.Mistaught failed in labels: TypeError: expected it to give Labels"),
        ("env._target_=mine.Unmade", "mine.Unmade failed as it was built: KeyError: 'bits' (mine.py, line"),
        ("agent._target_=mine.Forgetful", "agent mine.Forgetful failed in its first microsteps: AttributeError"),
        ("algorithm._target_=mine.Algorithm", "has update(env, agent); expected update(env, agent, episodes"),
    ],
)
def test_a_mistake_gets_one_message_before_anything_is_written(tensegra, override, message):
    Path("yaml.py").touch()
    Path("broken.py").write_text("\n1 / 0")
    outcome = tensegra(f"train {override} {QUICK} out=o")
    assert (outcome.status, outcome.err.count("\n"), Path("o").exists()) == (1, 1, False)
    assert message in outcome.err
