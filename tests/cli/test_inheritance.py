"""What a `_target_`, or a config of the user's, gets from the built-in configs."""

import shutil
import sys
from pathlib import Path

import pytest

from tensegra import registry
from tensegra.cli import compose
from tensegra.errors import InputError
from tensegra.registry import Kind
from tensegra.runs import load_runs

EXAMPLES = Path(__file__).parents[2] / "examples/parts"
OWN = """
from tensegra.agents import WorkspaceAgent
from tensegra.envs.probe import ProbeEnv
from tensegra.training import Imitation

class Probe(ProbeEnv): ...
class Agent(WorkspaceAgent): ...
class Teaching(Imitation): ...

class Bare(WorkspaceAgent):
    def __init__(self, spec, config=None, rate=0.0):
        super().__init__(spec, config)
        self.rate = rate

class Passing(WorkspaceAgent):
    def __init__(self, spec, rate=0.0, **others):
        super().__init__(spec, **others)
        self.rate = rate

class Fixed(ProbeEnv):
    def __init__(self, size=1): ...

class Plain:
    def __init__(self, rate=0.0): ...
"""


@pytest.fixture(autouse=True)
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("own.py").write_text(OWN)
    shutil.copy(EXAMPLES / "parity.py", tmp_path)
    yield
    for module in ("own", "parity"):
        sys.modules.pop(module, None)


def train(line, **configs):
    for name, text in configs.items():
        file = Path("conf", f"{name.replace('_', '/')}.yaml")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    return compose("train", [*line.split(), "out=o", *(["hydra.searchpath=['file://conf']"] if configs else [])])


def unnamed(settings):
    return {key: registry.options_in(value) if isinstance(value, dict) else value for key, value in settings.items()}


@pytest.mark.parametrize(
    ("verb", "group", "chosen"),
    [
        ("train", "env", "env=program"),
        ("train", "agent", "env=probe"),
        ("train", "algorithm", "env=workflow"),
        ("audit", "audit", "audit=locate"),
        ("eval", "agent", "seed=1"),
        ("headroom", "env", "seed=1"),
    ],
)
def test_a_target_gets_its_own_options_alone(verb, group, chosen):
    for plus in ("", "+"):
        settings = compose(verb, [f"+{group}.rate=0.1", chosen, f"{plus}{group}._target_=own.Plain"])
        assert settings[group] == {"_target_": "own.Plain", "name": "own.Plain", "rate": 0.1}


def test_a_subclass_keeps_the_options_recipe_and_tuning_of_its_base_if_it_takes_its_config():
    stock = train("env=probe agent.depth=3")
    assert unnamed(train("env._target_=own.Probe agent._target_=own.Agent +agent.depth=3")) == unnamed(stock)
    assert unnamed(train("env=probe algorithm._target_=own.Teaching"))["algorithm"] == stock["imitation"]
    assert unnamed(train("env._target_=own.Fixed agent._target_=own.Plain"))["env"] == {}
    assert train("env._target_=null algorithm._target_=null") == train("")


@pytest.mark.parametrize("name", ["Bare", "Passing"])
def test_a_subclass_with_an_option_of_its_own_keeps_its_tuning(name):
    settings = train(f"env=probe agent._target_=own.{name} agent.rate=0.5")
    spec = registry.build(Kind.ENVIRONMENT, settings["env"]).spec
    agent = registry.build(Kind.AGENT, settings["agent"], trusted=True, spec=spec)
    assert (agent.rate, agent.config.width) == (0.5, 96)


def test_a_subclass_of_an_algorithm_gets_the_trainer_of_its_base():
    assert train("env=workflow algorithm._target_=own.Teaching")["trainer"] == train("env=workflow")["trainer"]


def test_an_option_of_a_part_needs_no_plus():
    assert train("agent.cell.rate=2 agent.cell._target_=own.Plain")["agent"]["cell"]["rate"] == 2


def test_a_variant_inherits_all_but_what_it_changes():
    configs = {
        "env_short": "defaults: [probe, _self_]\nqueries: [1]",
        "agent_wide": "defaults: [gru, _self_]\nwidth: 7",
    }
    assert train("env=short agent=wide", **configs) == train("env=probe env.queries=[1] agent=gru agent.width=7")
    assert train("env=short agent=wide agent.width=9", **configs)["agent"]["width"] == 9
    assert train("env=short recipe=none tuning=none", **configs)["trainer"]["steps"] == 200
    own = train("env=short", recipe_short="# @package _global_\ntrainer: {steps: 3}")
    assert (own["trainer"]["steps"], own["trainer"]["episodes"], own["agent"]["width"]) == (3, 32, 48)
    assert train("env=probe_composed")["agent"]["width"] == 48


def test_a_registered_subclass_inherits_too(monkeypatch):
    probe = registry.factory_of(Kind.ENVIRONMENT, {"_target_": "own.Probe"}, trusted=True)
    monkeypatch.setitem(registry._registered(Kind.ENVIRONMENT), "mine", probe)
    assert train("env=mine", env_mine="name: mine") | {"env": None} == train("env=probe") | {"env": None}


@pytest.mark.parametrize("line", ["env._target_=own.Nope", "-m seed=0,1 agent.cell._target_=null,nowhere.Cell"])
def test_a_target_that_cannot_be_imported_gets_one_message_and_starts_nothing(tensegra, line):
    outcome = tensegra(f"train {line} out=o")
    assert (outcome.status, outcome.err.count("\n"), Path("o").exists()) == (1, 1, False)
    assert "cannot import" in outcome.err
    with pytest.raises(InputError, match="eval takes no algorithm"):
        compose("eval", ["algorithm._target_=own.Plain"])


def test_a_loose_environment_trains_alone_and_in_a_sweep(tensegra):
    line = "train env._target_=parity.Parity +env.bits=2 trainer.steps=1 trainer.select_episodes=2 episodes=2"
    assert tensegra(f"{line} out=s/one").status == 0
    assert tensegra(f"{line} -m agent=workspace,gru out=s/many").status == 0
    assert list(load_runs("s")["env.bits"]) == [2, 2, 2]
