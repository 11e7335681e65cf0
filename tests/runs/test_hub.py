import copy
import json
from dataclasses import asdict, dataclass, replace

import pytest
import torch
from omegaconf import OmegaConf
from torch import nn

from tensegra import InputError
from tensegra.agents import (
    GRUAgent,
    GRUConfig,
    RandomAgent,
    TransformerAgent,
    TransformerConfig,
    WorkspaceAgent,
    WorkspaceConfig,
)
from tensegra.agents.active_inference import ActiveInferenceConfig, LearnedAgent, ModelBasedAgent, active_inference
from tensegra.analysis import Interval
from tensegra.envs.pomdp import PomdpConfig, PomdpEnv
from tensegra.envs.probe import AlwaysLarge, Escalate, ProbeEnv
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.rollout import Contract, Episodes, Examples, Spec, evaluate
from tensegra.runs import load_checkpoint
from tensegra.runs.checkpoint import save_checkpoint
from tensegra.runs.hub import Pretrained

RESULTS = {"success": Interval(0.75, 0.5, 0.875, 64)}
AGENTS = {
    "workspace": lambda env: WorkspaceAgent(env.spec, WorkspaceConfig(width=16, compute="fixed")),
    "gru": lambda env: GRUAgent(env.spec, GRUConfig(width=8, depth=2)),
    "transformer": lambda env: TransformerAgent(env.spec, config=TransformerConfig(width=16, history=3)),
    "learned": lambda env: LearnedAgent(env.spec, ActiveInferenceConfig(width=8, factors=2)),
    "public": lambda env: active_inference(env, ActiveInferenceConfig(depth=2, leaves="none")),
    "random": RandomAgent,
}


def tiger():
    return PomdpEnv(PomdpConfig(max_steps=4))


def actions(env, agent):
    taken = []
    evaluate(env, agent, Episodes.range(4), watch=lambda step: taken.append(step.action.operation.tolist()))
    return taken


@pytest.mark.parametrize("with_env", [False, True])
@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_built_in_python_comes_back_the_same(tmp_path, name, with_env):
    env = tiger()
    agent = AGENTS[name](env)
    copy.deepcopy(agent).save_pretrained(tmp_path, env=env if with_env else None)
    loaded = type(agent).from_pretrained(tmp_path)
    assert type(loaded) is type(agent)
    assert loaded.contract == agent.contract
    assert actions(env, loaded) == actions(env, agent)
    if isinstance(agent, nn.Module):
        assert not loaded.training
        torch.testing.assert_close(loaded.state_dict(), agent.state_dict(), atol=0, rtol=0)
    if with_env:
        assert load_checkpoint(tmp_path).env().config == env.config


def test_a_rule_is_saved_by_its_name(tmp_path):
    Escalate().save_pretrained(tmp_path)
    assert actions(ProbeEnv(), Escalate.from_pretrained(tmp_path)) == actions(ProbeEnv(), Escalate())
    with pytest.raises(InputError, match=r"holds agent 'escalate', which is no AlwaysLarge; use Escalate\.from_"):
        AlwaysLarge.from_pretrained(tmp_path)
    with pytest.raises(InputError, match="saved without an environment"):
        load_checkpoint(tmp_path).env()


def test_another_class_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"which is no GRUAgent; use WorkspaceAgent\.from_pretrained"):
        GRUAgent.from_pretrained("builtin:program")
    AGENTS["learned"](tiger()).save_pretrained(tmp_path, env=tiger())
    with pytest.raises(InputError, match=r"use LearnedAgent\.from_pretrained"):
        ModelBasedAgent.from_pretrained(tmp_path)
    assert type(Pretrained.from_pretrained(tmp_path)) is LearnedAgent


def test_a_loaded_agent_keeps_all_that_its_checkpoint_said(tmp_path):
    first = load_checkpoint("builtin:program")
    WorkspaceAgent.from_pretrained("builtin:program").save_pretrained(tmp_path / "a", results=RESULTS)
    load_checkpoint(tmp_path / "a").agent().save_pretrained(tmp_path / "b")
    last = load_checkpoint(tmp_path / "b")
    assert first.settings.contract.supervision
    assert (last.settings, last.digest, last.results) == (first.settings, first.digest, RESULTS)


def test_results_do_not_outlive_what_they_measured(tmp_path):
    WorkspaceAgent.from_pretrained("builtin:program").save_pretrained(tmp_path, results=RESULTS)
    agent, first = WorkspaceAgent.from_pretrained(tmp_path), load_checkpoint(tmp_path)
    for change in (
        {"env": ProgramEnv(ProgramConfig(executed=9))},
        {"halting": {"_target_": "MaxTotalSteps", "max_total_steps": 3}},
    ):
        agent.save_pretrained(tmp_path, **change)
        assert not load_checkpoint(tmp_path).results

    with torch.no_grad():
        agent.cell.gate.bias += 1
    taught = first.settings.contract.supervision
    for given, added in ((["rewards"], "rewards"), (None, "not declared")):
        agent.save_pretrained(tmp_path, supervision=given)
        tuned = load_checkpoint(tmp_path)
        assert (tuned.results, tuned.settings.training) == ({}, {"init_from": first.digest})
        assert tuned.settings.contract.supervision[:-1] == taught
        assert added in tuned.settings.contract.supervision[-1]


def test_an_agent_that_reads_only_the_spec_loads_without_the_environments_file(tmp_path):
    AGENTS["gru"](tiger()).save_pretrained(tmp_path, env=tiger())
    config = json.loads((tmp_path / "config.json").read_text())
    config["env"]["file"] = "on/another/machine.pomdp"
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert GRUAgent.from_pretrained(tmp_path).spec == tiger().spec


@dataclass(frozen=True)
class Sizes:
    hidden: tuple[int, ...] = (4,)


@dataclass(frozen=True)
class LineConfig:
    sizes: Sizes = Sizes()


class Line(Pretrained, nn.Module):
    """A user's predictor: unregistered, with a nested config that it does not keep, and with tied weights."""

    contract = Contract(inputs=("one number",))

    def __init__(self, spec: Spec, config: "LineConfig", scale=1):
        super().__init__()
        self.first = self.tied = nn.Linear(spec.features, config.sizes.hidden[0])

    def predict(self, inputs):
        return self.first(inputs).sum(1)


class Misannotated(Line):
    def __init__(self, spec, config: dict):
        super().__init__(spec, config)


class Doubling:
    spec = Spec(features=1, operations=())

    def examples(self, episodes):
        return Examples(episodes.uniform("x")[:, None], 2 * episodes.uniform("x"))

    def losses(self, prediction, targets):
        return {"error": (prediction - targets).square().mean()}

    def scores(self, prediction, targets):
        return {"utility": -(prediction - targets).abs()}


def test_a_users_own_predictor_round_trips(tmp_path):
    task, episodes = Doubling(), Episodes.range(3)
    line = Line(task.spec, LineConfig(Sizes((7, 2))))
    line.save_pretrained(tmp_path / "a", env=task)
    settings = {"agent": {"name": "Line", "sizes": {"hidden": [7, 2]}}, "env": {}, "halting": {}}
    save_checkpoint(tmp_path / "b", line, env=task, settings=settings, contract=line.contract)
    for folder in "ab":
        loaded = Line.from_pretrained(tmp_path / folder, env=task)
        torch.testing.assert_close(evaluate(task, loaded, episodes), evaluate(task, line, episodes), atol=0, rtol=0)
    with pytest.raises(InputError, match=r"unregistered code.*Line"):
        GRUAgent.from_pretrained(tmp_path / "a")


@pytest.mark.parametrize(
    ("agent", "details", "message"),
    [
        (lambda: Line(Doubling.spec, LineConfig(), scale=2), {}, "move 'scale' into a dataclass"),
        (lambda: Misannotated(Doubling.spec, LineConfig()), {}, "must annotate its `config`"),
        (lambda: GRUAgent(replace(ProbeEnv.spec, features=3)), {"env": ProbeEnv()}, "differ in features"),
        (Escalate, {"env": "probe"}, "env must be an environment"),
        (Escalate, {"results": {"success": 0.5}}, "result 'success'"),
        (Escalate, {"results": {"success": Interval(float("nan"), 0, 1, 1)}}, "finite"),
        (Escalate, {"halting": {"_target_": "os.system"}}, "unknown strategy 'system'"),
    ],
)
def test_what_could_not_be_loaded_is_not_saved(tmp_path, agent, details, message):
    with pytest.raises(InputError, match=message):
        agent().save_pretrained(tmp_path / "c", **details)
    assert not (tmp_path / "c").exists()


def test_configs_that_came_from_hydra_are_saved_as_their_plain_twins(tmp_path):
    hydra = OmegaConf.create(
        {
            "size": 12,
            "env": {"operations": [1, 2], "shape": "chain"},
            "agent": {"width": "${size}"},
            "halting": {"_target_": "Any", "strategies": [{"_target_": "MaxTotalSteps", "max_total_steps": 3}]},
            "results": {"success": {"mean": 0.5, "low": 0.1, "high": 0.9, "n": 4}},
        }
    )
    twin = OmegaConf.to_container(hydra, resolve=True)
    whole = OmegaConf.merge(asdict(WorkspaceConfig()), twin["agent"])
    stored = set()
    for given, config in ((twin, WorkspaceConfig(width=12)), (hydra, WorkspaceConfig(**hydra.agent)), (hydra, whole)):
        env = ProgramEnv(ProgramConfig(**given["env"]))
        agent = WorkspaceAgent(env.spec, config)
        agent.save_pretrained(tmp_path, env=env, halting=given["halting"], results=given["results"])
        stored.add((tmp_path / "config.json").read_text())
    assert len(stored) == 1
    assert load_checkpoint(tmp_path).env().config.operations == (1, 2)
