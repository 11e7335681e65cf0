"""The observation that leaves the graph to the agent, its teachers, and checkpoints of either observation."""

import json
import math
from dataclasses import replace

import pytest
import torch

from tensegra import InputError
from tensegra.agents import RandomAgent
from tensegra.cli import main
from tensegra.envs.workflow import (
    FEATURES,
    LOCAL_FEATURES,
    CostAware,
    Move,
    ValidateAll,
    Workflow,
    WorkflowConfig,
    WorkflowEnv,
)
from tensegra.envs.workflow.features import FeatureView
from tensegra.envs.workflow.local import aggregated
from tensegra.envs.workflow.scripted import action_of
from tensegra.registry import Kind, build
from tensegra.rollout import Episodes, Site, Split, evaluate, rollout
from tensegra.runs import load_checkpoint

CALM = {"announced": 0, "late": 0, "missing": 0, "foreign": 0, "outdated": 0, "borrowed": 0, "pinned": 1, "cutoff": 0}
STORMY = {"announced": 0.5, "late": 0.7, "foreign": 0.2, "outdated": 0.2, "spread": 0.5}
CHAIN = Workflow.of({"a": [], "b": ["a"]}, {"a": ["input"]}, {"a": 3, "b": 1})


def local(workflow=None, **options):
    return WorkflowEnv(WorkflowConfig(features="local", **options), workflow)


def teacher(env):
    return build(Kind.AGENT, {"name": "oracle"}, spec=env.spec, env=env)


def edges(observation, relation):
    graph = observation.graph
    chosen = (graph.weight[0] > 0) & (graph.relation[0] == graph.relation_names.index(relation))
    return list(zip(graph.source[0, chosen].tolist(), graph.target[0, chosen].tolist(), strict=True))


def test_no_feature_depends_on_an_edge():
    env, steps = local(**STORMY), []
    rollout(env, CostAware(), Episodes.range(8), watch=steps.append)
    for step in steps:
        state, public = step.moment.state, step.moment.state.public
        graph = public.instance.dependencies
        graph = replace(graph, present=torch.zeros_like(graph.present))
        instance = replace(public.instance, dependencies=graph, level=0 * public.instance.level)
        cut = replace(public, instance=instance, validity=replace(public.validity, dependencies=graph))
        assert env.observe(replace(state, public=cut, world=None)).features.equal(step.observation.features)


@pytest.mark.parametrize("agent", [RandomAgent, lambda env: CostAware()])
def test_all_of_the_aggregated_features_can_be_worked_out_along_the_edges(agent):
    env, whole, seen = local(**STORMY), WorkflowEnv(WorkflowConfig(**STORMY)), []

    def compare(step):
        seen.append(whole.observe(step.moment.state).features)
        error = aggregated(step.observation).features - seen[-1]
        error[..., FEATURES.index("stakes")] *= ~step.moment.state.public.reused
        assert error.abs().max() < 1e-4

    rollout(env, agent(env), Episodes.range(16), watch=compare)
    assert torch.cat(seen, 1).flatten(0, 1).ne(0).any(0).tolist() == [True] * len(FEATURES)


def test_an_edge_differs_where_a_record_read_something_else():
    env = local(CHAIN, **CALM | {"announced": 1})
    state = env.reset(Episodes.range(1))
    assert (edges(env.observe(state), "reads"), edges(env.observe(state), "differs")) == ([(1, 0), (2, 1)], [])
    state = env.step(state, action_of(torch.tensor([[0, Move.RETRIEVE, Move.RETRIEVE, 0]]))).state
    assert edges(env.observe(state), "differs") == [(1, 0)]
    for shown, expected in {"differs": ([], [(1, 0)]), "none": ([], [])}.items():
        observation = local(CHAIN, edges=shown).observe(state)
        assert (edges(observation, "reads"), edges(observation, "differs")) == expected
    state = env.step(state, action_of(torch.tensor([[0, Move.COMPUTE, 0, 0]]))).state
    assert edges(env.observe(state), "differs") == [(2, 1)]


@pytest.mark.parametrize("name", ["without_old_version", "without_changed_step", "applicability_shuffled"])
def test_a_corruption_of_the_relations_reaches_the_edges(name):
    env, episodes = local(), Episodes.range(32)
    misled = evaluate(env, ValidateAll(), episodes, interventions={Site.OBSERVATION: env.corruptions()[name]})
    assert misled["invalid_reuse"].nansum() > evaluate(env, ValidateAll(), episodes)["invalid_reuse"].nansum() == 0


@pytest.mark.parametrize("no_progress", [True, False])
def test_idle_microsteps_are_shown_with_or_without_the_rule(no_progress):
    env = local(CHAIN, no_progress=no_progress)
    state, shown = env.reset(Episodes.range(1)), []
    for move in (Move.WAIT, Move.WAIT, Move.RETRIEVE):
        state = env.step(state, action_of(torch.tensor([[0, move, 0, 0]]))).state
        view = FeatureView(env.observe(state), LOCAL_FEATURES)
        shown.append(int(view["idle"][0, 3]) + int(view["idle_again"][0, 3]))
    assert shown == [1, 2, 0]


def test_the_frugal_teacher_buys_a_version_once_from_the_lowest_bidder():
    fan = Workflow.of(dict.fromkeys("abc", ()), dict.fromkeys("abc", ("input",)), dict.fromkeys("abc", 1))
    env, episodes = local(fan, **CALM | {"pinned": 0}, risk=(0.3, 0.3), check=(0.1, 0.9)), Episodes.range(64)
    played = rollout(env, teacher(env), episodes)
    instance, unchanged = played.state.public.instance, played.state.versions[:, 0] == 0
    expected = instance.check[:, :4].amin(1) + 6 * 0.02 * instance.unit[:, 0]
    assert played.metrics["cost"][unchanged].tolist() == pytest.approx(expected[unchanged].tolist())
    assert 0 < played.metrics["probes"].sum() < played.metrics["validations"].sum()
    assert played.metrics["success"].all()


def test_the_frugal_teacher_is_cheaper_than_cost_aware_and_as_safe():
    env, episodes = local(steps=(40, 60), spread=2), Episodes.range(64)
    frugal, rule = (evaluate(env, agent, episodes) for agent in (teacher(env), CostAware()))
    assert frugal["success"].all()
    assert frugal["cost"].mean() < rule["cost"].mean() - 0.005


@pytest.mark.parametrize("name", ["cost_aware", "validate_all", "recompute"])
def test_a_rule_teaches_what_it_plays_but_stops_a_microstep_later(name):
    env, episodes = local(teacher=name), Episodes.range(16)
    taught = evaluate(env, teacher(env), episodes)
    played = evaluate(WorkflowEnv(), build(Kind.AGENT, {"name": name}), episodes)
    assert taught["utility"].equal(played["utility"])
    assert taught["microsteps"].equal(played["microsteps"] + 1)


def test_only_training_has_extreme_episodes():
    plain, mixed = local(), local(extreme=0.5)
    for split in Split:
        episodes = Episodes.range(32, split=split)
        same = [a is b for a, b in zip(plain.workflows(episodes), mixed.workflows(episodes), strict=True)]
        assert 8 < sum(same) < 24 if split is Split.TRAIN else all(same)
        assert max(len(workflow.names) for workflow in mixed.workflows(episodes)) <= mixed.slots
        checks = [env.reset(episodes).public.instance.check[same, :8] for env in (plain, mixed)]
        assert torch.equal(*checks)


def test_the_episodes_take_a_folders_files_in_turn(tmp_path):
    def write(name, steps):
        tasks = [{"id": f"{name}{index}", "parents": [], "runtimeInSeconds": 1} for index in range(steps)]
        workflow = {"specification": {"tasks": tasks}, "execution": {"tasks": tasks}}
        (tmp_path / name).write_text(json.dumps({"schemaVersion": "1.5", "workflow": workflow}))

    with pytest.raises(InputError, match=r"holds no \.json file"):
        local(folder=str(tmp_path))
    for name, steps in {"b.JSON": 3, "a.json": 2, "notes.txt": 9}.items():
        write(name, steps)
    line = f"eval env=workflow env.folder={tmp_path} agent=recompute episodes=4 out={tmp_path / 'out'}".split()
    assert main(line) == 0
    assert json.loads((tmp_path / "out/summary.json").read_text())["metrics"]["computed"]["mean"] == 2.5
    assert [len(w.names) for w in local(folder=str(tmp_path)).workflows(Episodes.range(3, start=1))] == [3, 2, 3]
    write("a.json", 5)
    assert main(line) != 0  # The finished run was of other files.


def test_mistakes_are_named(tmp_path):
    for call, message in [
        (lambda: local(folder=str(tmp_path / "none")), "there is no folder"),
        (lambda: local(folder="a", file="b"), "not both"),
        (lambda: WorkflowEnv(WorkflowConfig(edges="none")), "needs features=local"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_the_released_agent_plays_as_its_checkpoint_recorded():
    checkpoint = load_checkpoint("builtin:workflow")
    played = evaluate(checkpoint.env(), checkpoint.agent(WorkflowEnv()), Episodes.range(1000))
    for name in ("utility", "validations", "revisions", "microsteps"):
        assert math.isclose(played[name].double().mean(), checkpoint.results[name].mean, abs_tol=1e-6)


@pytest.mark.parametrize("agent", ["workspace", "gru", "transformer", "message_passing", "active_inference"])
def test_new_training_is_local_and_its_checkpoint_says_so(agent, tmp_path):
    small = "env=workflow env.steps=[2,3] env.max_steps=3 episodes=2"
    training = "trainer.steps=1 trainer.episodes=2 trainer.select_episodes=2"
    assert main(f"train {small} agent={agent} {training} out={tmp_path / 'run'}".split()) == 0
    checkpoint = load_checkpoint(tmp_path / "run")
    assert checkpoint.settings.spec.features == len(LOCAL_FEATURES)
    if agent == "workspace":
        for name, source in {"new": tmp_path / "run", "old": "builtin:workflow"}.items():
            assert main(f"eval checkpoint={source} {small} out={tmp_path / name}".split()) == 0
        with pytest.raises(InputError, match="features is 'local' there, 'aggregated' here"):
            checkpoint.agent(WorkflowEnv())
