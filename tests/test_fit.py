import importlib
import json
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn

import tensegra
from tensegra import InputError
from tensegra.agents import GRUAgent, WorkspaceAgent
from tensegra.cli import main
from tensegra.envs.pomdp import PomdpConfig, PomdpEnv
from tensegra.training import PPO

TRAINER = {"steps": 2, "episodes": 4, "select_episodes": 2, "select_every": 1}
SMALL = {"trainer": TRAINER, "episodes": 4}
TIGER = {"name": "pomdp", "max_steps": 3}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def result():
    return tensegra.fit("probe", seed=3, **SMALL)


def test_it_gives_the_commands_weights_records_and_tuning(result):
    trainer = " ".join(f"trainer.{name}={value}" for name, value in TRAINER.items())
    assert main(f"train env=probe seed=3 episodes=4 {trainer} out=command".split()) == 0
    result.save("python")
    for file in ("checkpoint/model.safetensors", "checkpoint/config.json", "episodes.csv", "curve.jsonl"):
        assert Path("python", file).read_bytes() == Path("command", file).read_bytes()
    assert result.agent.config.width == 96  # The tuning's, not the default.
    assert main(["verify", "python"]) == 0


def test_the_result_shows_its_figures(result):
    assert result.metrics["utility"].mean == pytest.approx(result.episodes["utility"].mean())
    assert list(result.curve.index) == [1, 2]
    assert "oracle labels" in result.contract.supervision[0]
    assert "workspace in probe, seed 3, held-out split" in repr(result)
    assert "<th>utility</th>" in result._repr_html_()
    assert "utility" in [axes.get_title().partition(",")[0] for axes in result.plot().axes]
    assert result.plot()._repr_png_().startswith(b"\x89PNG")  # A notebook that has not used pyplot needs this.
    with pytest.raises(InputError, match="it has selection, loss"):
        result.plot("accuracy")


def test_saving_overwrites_nothing(result):
    Path("taken").mkdir()
    Path("taken/notes.txt").write_text("mine")
    for folder in ("taken", "taken/notes.txt", result.folder / "copy"):
        with pytest.raises(InputError):
            result.save(folder)
    assert [file.name for file in Path("taken").iterdir()] == ["notes.txt"]


def test_objects_stand_for_their_settings_and_the_process_is_left_alone():
    torch.set_flush_denormal(False)
    draws = torch.get_rng_state()
    options = {"clip": 0.1, "discount": 0.5}
    objects = tensegra.fit(PomdpEnv(PomdpConfig(max_steps=3)), GRUAgent, algorithm=PPO(**options), **SMALL)
    assert torch.equal(draws, torch.get_rng_state())
    assert torch.tensor(1e-40) * 1 > 0
    names = tensegra.fit(TIGER, "gru", algorithm={"name": "ppo", **objects.settings["ppo"]}, **SMALL)
    assert objects.settings["ppo"].items() >= options.items()
    torch.testing.assert_close(objects.agent.state_dict(), names.agent.state_dict(), rtol=0, atol=0)


def test_a_part_is_trained_recorded_and_counts_in_the_runs_identity():
    class Cell(nn.Module):
        def __init__(self, width, leak=0.5):
            super().__init__()
            self.layer, self.rate = nn.Linear(width, width), leak

        def forward(self, state, inputs, read):
            return torch.lerp(state, self.layer(inputs + read(state)).tanh(), self.rate)

    fit = partial(tensegra.fit, TIGER, out="run", **SMALL)
    first = fit(cell=partial(Cell, leak=0.2))
    assert (type(first.agent.cell), first.agent.cell.rate) == (Cell, 0.2)
    assert WorkspaceAgent.from_pretrained("run", trust_code=True).cell.rate == 0.2
    again = fit(cell=partial(Cell, leak=0.2))
    torch.testing.assert_close(again.agent.state_dict(), first.agent.state_dict(), rtol=0, atol=0)
    assert len(json.loads(Path("run/receipts.json").read_text())["attempts"]) == 1
    with pytest.raises(InputError, match=r"agent.cell.leak is 0.2 there and 0.3 here"):
        fit(cell=partial(Cell, leak=0.3))


def test_a_run_is_not_taken_for_that_of_another_object_with_the_same_settings():
    envs = [PomdpEnv(PomdpConfig(max_steps=3)) for _ in range(2)]
    envs[1].note = "changed"
    for equal in (envs[0], PomdpEnv(PomdpConfig(max_steps=3))):
        tensegra.fit(equal, "random", out="run", episodes=2)
    with pytest.raises(InputError, match="changed since: env"):
        tensegra.fit(envs[1], "random", out="run", episodes=2)


SQUASHED = """
from torch import nn

def squash(x):
    return x.tanh()

class Cell(nn.Module):
    def __init__(self, width, sizes=(1,)):
        super().__init__()
        self.layer, self.sizes = nn.Linear(width, width), sizes

    def forward(self, state, inputs, read):
        return squash(self.layer(inputs + read(state)))
"""


@pytest.fixture
def squashed(monkeypatch):
    Path("squashed.py").write_text(SQUASHED)
    monkeypatch.syspath_prepend(Path.cwd())
    yield importlib.import_module("squashed")
    del sys.modules["squashed"]


def test_a_run_is_not_taken_for_that_of_code_which_has_been_defined_again(squashed):
    for _ in range(2):
        tensegra.fit(TIGER, partial(WorkspaceAgent, cell=squashed.Cell), out="run", **SMALL)
        importlib.reload(squashed)
    exec("def squash(x): return x.sigmoid()", vars(squashed))
    with pytest.raises(InputError, match="changed since: code"):
        tensegra.fit(TIGER, partial(WorkspaceAgent, cell=squashed.Cell), out="run", **SMALL)


def test_a_module_is_left_untrained_and_is_known_by_its_weights(squashed):
    cell = squashed.Cell(48, sizes=(2, 3))
    before = cell.layer.weight.clone()
    for _ in range(2):
        trained = tensegra.fit(TIGER, cell=cell, out="run", **SMALL).agent.cell
    assert torch.equal(cell.layer.weight, before)
    assert trained.sizes == (2, 3)
    with pytest.raises(InputError, match="changed since: code"):
        tensegra.fit(TIGER, cell=squashed.Cell(48, sizes=(2, 3)), out="run", **SMALL)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sead": 1}, "did you mean 'seed'"),
        ({"trainer": {"step": 1}}, "did you mean 'steps'"),
        ({"agent": {"widht": 8}}, "did you mean 'width'"),
        ({"env": {"name": "pomdp", "file": "${oc.env:HOME}"}}, r"\$\{oc.env:HOME\}"),
        ({"agent": {"cell": "idea.Cell"}}, "set as cell.OPTION=… or cell._target_=…, got 'idea.Cell'"),
        ({"env": 3}, "env must be a name, a class or a dict"),
        ({"seed": object()}, "seed must be text, a number"),
        ({"agent": "gru", "cell": nn.Identity}, "agent gru has no part 'cell'"),
        ({"agent": nn.Identity()}, "use `train`"),
        ({"cell": nn.Identity}, r"expected a torch.nn.Module with forward\(state, inputs, read\)"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(arguments, message):
    with pytest.raises(InputError, match=message):
        tensegra.fit(out="run", **arguments)
    assert not Path("run").exists()
