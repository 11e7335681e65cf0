"""A checkpoint records its parts, reloads as itself, and imports nothing that the user has not trusted."""

import json
import shutil
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import pytest
import torch

from tensegra import InputError
from tensegra.agents import WorkspaceAgent, WorkspaceConfig
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.halting import MaxTotalSteps
from tensegra.registry import Kind, build, register
from tensegra.rollout import Episodes, evaluate
from tensegra.runs import load_checkpoint
from tensegra.workspace import WorkspaceCell

ENV = ProgramEnv(ProgramConfig(operations=(2, 3)))


@pytest.fixture
def own(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).parents[1] / "workspace" / "own_parts.py", tmp_path / "mine.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield import_module("mine")
    sys.modules.pop("mine", None)


def states(agent):
    seen = []
    hook = {"workspace": lambda state, moment: seen.append(state) or state}
    flops = evaluate(ENV, agent, Episodes.range(2), halting=MaxTotalSteps(2), interventions=hook)["flops"]
    return [*seen, flops]


def swapped(own):
    agent = WorkspaceAgent(ENV.spec)
    agent.cell = own.Leaky(48, leak=0.1)
    return agent


def swapped_after_loading(own):
    agent = WorkspaceAgent.from_pretrained("builtin:program")
    agent.cell = own.Leaky(48, leak=0.1)
    return agent


WAYS = {
    "config": lambda own: WorkspaceAgent(ENV.spec, WorkspaceConfig(cell={"_target_": "mine.Leaky", "leak": 0.1})),
    "partial": lambda own: WorkspaceAgent(ENV.spec, cell=partial(own.Leaky, leak=0.1)),
    "module": lambda own: WorkspaceAgent(ENV.spec, cell=own.Leaky(48, leak=0.1)),
    "attribute": swapped,
    "attribute of a loaded agent": swapped_after_loading,
}


@pytest.mark.parametrize("way", WAYS)
def test_a_part_reloads_as_itself_however_it_was_put_there(own, way):
    agent = WAYS[way](own).eval()
    agent.save_pretrained("saved", env=ENV)
    loaded = WorkspaceAgent.from_pretrained("saved", trust_code=True)
    assert (type(loaded.cell), loaded.cell.leak) == (own.Leaky, 0.1)
    torch.testing.assert_close(states(loaded), states(agent), rtol=0, atol=0)
    assert "the state leaks" in load_checkpoint("saved", trust_code=True).settings.contract.priors
    assert "trust_code=True" in Path("saved/README.md").read_text()


def test_untrusted_code_is_named_and_not_imported(own):
    WorkspaceAgent(ENV.spec, cell=own.Leaky, attention=own.Mean).save_pretrained("saved")
    del sys.modules["mine"]
    for load in (load_checkpoint, WorkspaceAgent.from_pretrained):
        with pytest.raises(
            InputError, match=r"attention._target_=mine.Mean, agent.cell._target_=mine.Leaky.*trust_code"
        ):
            load("saved")
    assert "mine" not in sys.modules
    assert type(load_checkpoint("saved", trust_code=True).agent().cell).__name__ == "Leaky"


@pytest.mark.parametrize(
    "change",
    [
        {"name": "program.Agent"},
        {"cell": {"name": "program.Cell"}},
        {"cell": {"_target_": "program"}},  # The name of a registered environment, and of a file here.
        {"cell": {"_target_": "WorkspaceCell", "expansion": {"_target_": "program.Cell"}}},
        {"cell": {"_target_": ["program.Cell"]}},
    ],
    ids=str,
)
def test_no_other_spelling_gets_code_imported(own, change):
    Path("program.py").write_text("raise SystemExit('imported')")
    WorkspaceAgent(ENV.spec).save_pretrained("saved")
    config = json.loads((file := Path("saved/config.json")).read_text())
    file.write_text(json.dumps(config | {"agent": config["agent"] | change}))
    with pytest.raises(InputError):
        load_checkpoint("saved").agent()


def test_stock_and_registered_parts_need_no_trust(own, own_registry):
    register(Kind.PART, own.Mean)
    WorkspaceAgent(ENV.spec, cell=partial(WorkspaceCell, expansion=3), attention=own.Mean).save_pretrained("saved")
    agent = WorkspaceAgent.from_pretrained("saved")
    assert (agent.cell.expand.out_features, type(agent.attention)) == (3 * 48, own.Mean)


def test_a_stock_agent_names_no_part(own):
    build(Kind.AGENT, {"name": "workspace", "cell": {"_target_": None}}, spec=ENV.spec).save_pretrained("saved")
    assert "cell" not in load_checkpoint("saved").settings.agent


def test_a_module_whose_options_cannot_be_read_back_is_not_saved_as_another(own):
    agent = WorkspaceAgent(ENV.spec, cell=own.Forgetful(48, leak=0.1))
    with pytest.raises(InputError, match=r"self.rate is 0.1, and would be 0.5; keep each argument in an attribute"):
        agent.save_pretrained("saved")
    agent.cell.leak = 0.1
    agent.save_pretrained("saved")
    assert WorkspaceAgent.from_pretrained("saved", trust_code=True).cell.rate == 0.1


def test_a_subclass_that_puts_in_its_own_part_loads_through_its_class_or_by_trust(own):
    class Mine(WorkspaceAgent):
        def __init__(self, spec, config: WorkspaceConfig | None = None):
            super().__init__(spec, config)
            self.cell = own.Forgetful(48, leak=0.1)

    Mine(ENV.spec).save_pretrained("saved")
    assert Mine.from_pretrained("saved").cell.rate == 0.1
    assert type(load_checkpoint("saved", trust_code=True).agent()) is Mine
    with pytest.raises(InputError, match="Mine; if you trust it"):
        load_checkpoint("saved").agent()
