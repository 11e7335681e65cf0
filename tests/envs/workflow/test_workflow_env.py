from dataclasses import replace

import pytest
import torch

from tensegra import InputError
from tensegra.agents import RandomAgent
from tensegra.analysis import summarise
from tensegra.envs.workflow import (
    CostAware,
    Expectimax,
    Move,
    Recompute,
    ReuseByKey,
    ValidateAll,
    ValidateInDoubt,
    Workflow,
    WorkflowConfig,
    WorkflowEnv,
)
from tensegra.envs.workflow.expectimax import belief_of
from tensegra.envs.workflow.features import FeatureView
from tensegra.envs.workflow.scripted import Rule, action_of
from tensegra.envs.workflow.simulation import PRIME
from tensegra.rollout import Episodes, evaluate, rollout

CALM = {"announced": 0, "late": 0, "missing": 0, "foreign": 0, "outdated": 0, "borrowed": 0, "pinned": 1, "cutoff": 0}
CHAIN = Workflow.of({"a": [], "b": ["a"]}, {"a": ["input"]}, {"a": 3, "b": 1})


def make(workflow=None, **options):
    return WorkflowEnv(WorkflowConfig(**options), workflow)


def from_scratch(state, row):
    """Every value, by plain recursion on the final versions."""
    graph, values = state.public.instance.dependencies, state.versions[row].tolist()
    edges = torch.stack([graph.reader[row], graph.read[row], state.world.coefficient[row]], 1)[graph.present[row]]
    for step in state.public.instance.step[row].nonzero()[:, 0].tolist():
        values[step] = sum(values[read] * weight for reader, read, weight in edges.tolist() if reader == step) % PRIME
    return torch.tensor(values)


@pytest.mark.parametrize("rule", [ValidateAll, Recompute, ReuseByKey])
def test_success_is_agreement_with_a_run_from_scratch_and_validated_runs_always_agree(rule):
    env = make(steps=(2, 9), announced=0.3, late=0.6, risk=(0.1, 0.6), borrowed=0.25 * (rule is not ReuseByKey))
    played = rollout(env, rule(), Episodes.range(60))
    state, steps = played.state, played.state.public.instance.step
    agrees = [
        (from_scratch(state, row) == state.public.validity.current.stamp[row])[steps[row]].all() for row in range(60)
    ]
    assert played.metrics["success"].bool().tolist() == agrees
    assert all(agrees) == (rule is not ReuseByKey)
    assert (played.metrics["revisions"].sum() > 0) == (played.metrics["invalid_reuse"].nansum() == 0)


@pytest.mark.parametrize(("cutoff", "computed"), [(0, 2), (1, 1)])
def test_a_step_recomputed_to_the_same_value_invalidates_nothing(cutoff, computed):
    played = evaluate(make(CHAIN, **CALM | {"announced": 1, "cutoff": cutoff}), ValidateAll(), Episodes.range(4))
    assert played["computed"].tolist() == [computed] * 4


def test_each_move_is_charged_its_price():
    env = make(CHAIN, **CALM, check=(0.4, 0.4), fee=0.04)
    state, rewards = env.reset(Episodes.range(1)), []
    for token, move in [
        (0, "PROBE"),
        (2, "COMPUTE"),
        (1, "COMPUTE"),
        (2, "RETRIEVE"),
        (2, "VALIDATE"),
        (2, "REUSE"),
        (1, "REVISE"),
        (3, "STOP"),
    ]:
        transition = env.step(state, action_of((torch.arange(4)[None] == token) * Move[move]))
        state = transition.state
        rewards.append(transition.reward.item())
    assert rewards == pytest.approx([-0.1, 0, -0.375, -0.01, -0.1, -0.01, -0.385, 1])


def test_a_bad_record_is_accepted_silently():
    env, seen = make(CHAIN, **CALM | {"pinned": 0, "borrowed": 1}, risk=(0.3, 0.3)), []
    played = rollout(env, ReuseByKey(), Episodes.range(64), watch=seen.append).metrics
    assert torch.equal(played["success"] == 0, played["invalid_reuse"] > 0)
    assert 10 < played["success"].sum() < 34  # 0.7³ of 64 is 22.
    for step in seen:  # Those that fail look just like the others, but for their prices.
        assert (step.observation.features[..., :15] == step.observation.features[:1, :, :15]).all()
        assert (step.observation.available == step.observation.available[:1]).all()


def test_an_observation_does_not_depend_on_the_hidden_state():
    env, steps = make(), []
    rollout(env, CostAware(), Episodes.range(4), watch=steps.append)
    for step in steps:
        blind = replace(step.moment.state, world=None, versions=None, spoiled=None, invalid=None)
        assert torch.equal(env.observe(blind).features, step.observation.features)
        assert torch.equal(env.observe(blind).available, step.observation.available)


def test_each_fault_shows_as_its_own_relation():
    def shown(**faults):
        env = make(CHAIN, **CALM | faults)
        state = env.step(env.reset(Episodes.range(1)), action_of(torch.tensor([[0, 2, 2, 0]]))).state
        first = FeatureView(env.observe(state))
        second = FeatureView(env.observe(env.step(state, action_of(torch.tensor([[0, 1, 0, 0]]))).state))
        names = ("other_entities", "old_version", "changed_step")
        return [name for name in names if first[name][0, 1]], [name for name in names if second[name][0, 2]]

    assert shown() == ([], [])
    assert shown(foreign=1) == (["other_entities"], ["other_entities"])
    assert shown(announced=1) == shown(outdated=1) == (["old_version"], ["changed_step"])


@pytest.mark.parametrize("relations", ["shuffled", "dropped"])
def test_corrupt_relations_cause_invalid_reuse(relations):
    metrics = evaluate(make(relations=relations), ValidateAll(), Episodes.range(32))
    pooled = summarise(metrics, WorkflowEnv.metric_kinds)["invalid_reuse"]
    assert pooled.mean == pytest.approx(
        (metrics["invalid_reuse"] * metrics["reuses"]).nansum() / metrics["reuses"].sum()
    )
    assert 0.05 < pooled.low < pooled.mean < pooled.high


class Fussy(Rule):
    """Revises whatever it may, and stops only when it may not."""

    def choices(self, view, observation):
        revisable = observation.available[..., Move.REVISE]
        stop = view["result"] & ~view["open"] & ~revisable.any(1, keepdim=True)
        return [(Move.COMPUTE, view["ready"]), (Move.REVISE, revisable), (Move.STOP, stop)]


@pytest.mark.parametrize("rule", [True, False])
def test_the_no_progress_rule_ends_a_loop(rule):
    played = evaluate(make(CHAIN, **CALM, no_progress=rule), Fussy(), Episodes.range(1))
    assert (played["success"].item(), played["truncated"].item()) == (rule, not rule)


class FirstAvailable(Rule):
    def choices(self, view, observation):
        return [(move, observation.available[..., move]) for move in Move]


def test_the_no_progress_rule_does_no_work_for_an_idle_policy():
    played = evaluate(make(), FirstAvailable(), Episodes.range(8))
    assert (played["success"].sum(), played["cost"].sum(), played["microsteps"].max()) == (0, 0, 4)
    assert not played["truncated"].any()  # A critic must not bootstrap past a stall.


def test_the_mask_shows_nothing_of_what_is_stale():
    env, steps = make(announced=0.5, late=0.8), []
    rollout(env, ValidateAll(), Episodes.range(8), watch=steps.append)
    assert any(step.moment.state.public.stale.any() for step in steps)
    for step in steps:
        committed = step.moment.state.public.instance.step & ~step.moment.state.public.open
        assert torch.equal(step.observation.available[..., Move.REVISE], committed)
        assert step.observation.available[..., Move.WAIT].all()


def test_trusting_what_no_fault_can_touch_is_safe_and_cheaper():
    doubting, careful = (evaluate(make(), rule, Episodes.range(64)) for rule in (ValidateInDoubt(), ValidateAll()))
    assert doubting["success"].all()
    assert (doubting["utility"] - careful["utility"]).mean() > 0.03


def test_the_oracle_matches_a_closed_form():
    """One step: compute it, or retrieve and then trust, validate or compute."""
    one = Workflow.of({"a": []}, {}, {"a": 1})
    for risk, check in [(0.02, 0.2), (0.3, 0.1), (0.6, 0.9)]:
        env = make(one, **CALM | {"borrowed": 1}, risk=(risk, risk), check=(check, check))
        oracle, public = Expectimax(env), env.reset(Episodes.range(1)).public
        mdp = oracle.mdp(public, 0)
        expected = max(0.5, 0.99 - min(0.01 + risk, 0.5 * check + risk * 0.5 + (1 - risk) * 0.01))
        assert mdp.best(belief_of(mdp, public, 0))[0] == pytest.approx(expected)


def test_the_oracle_earns_what_it_expects_and_no_rule_earns_more():
    fork = Workflow.of({"a": [], "b": ["a"], "c": []}, {"a": ["x"], "c": ["x"]}, {"a": 1, "b": 2, "c": 3})
    env = make(fork, late=0, announced=0, pinned=0, borrowed=1, risk=(0.2, 0.2), check=(0.3, 0.3))
    oracle, episodes = Expectimax(env), Episodes.range(400)
    public = env.reset(Episodes.range(1)).public
    mdp = oracle.mdp(public, 0)
    oracle.mdp = lambda public, row: mdp  # Every episode poses the same one.
    value = mdp.best(belief_of(mdp, public, 0))[0]
    earned = evaluate(env, oracle, episodes)["utility"]
    assert abs(earned.mean() - value) < 3 * earned.std() / 20 < 0.03
    for rule in (Recompute(), ReuseByKey(), ValidateAll(), CostAware(), RandomAgent(env)):
        assert evaluate(env, rule, episodes)["utility"].mean() < earned.mean() + 0.005


def test_mistakes_are_named():
    for call, message in [
        (lambda: Expectimax(make()), "late=0 and at most"),
        (lambda: make(steps=(5, 2)), "steps must be"),
        (lambda: make(late=2), "late must be between 0 and 1"),
        (lambda: ValidateAll(replace(WorkflowEnv.spec, features=1)), "rule for env=workflow"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_an_instances_sums_are_those_of_its_padded_edge_list():
    instance = WorkflowEnv().reset(Episodes.range(8)).public.instance
    graph, tokens, figure = instance.dependencies, instance.step.shape[1], instance.check
    edges = figure.gather(1, graph.read)
    assert torch.from_numpy(instance.over_edges(edges.numpy())).equal(graph.to_readers(edges, tokens))
    assert torch.from_numpy(instance.over_reads(figure.numpy())).equal(graph.to_readers(edges, tokens))
    readers = graph.to_read(figure.gather(1, graph.reader), tokens)
    assert torch.from_numpy(instance.over_readers(figure.numpy())).equal(readers)


@pytest.mark.parametrize("agent", [RandomAgent, lambda env: CostAware()])
def test_the_labels_are_the_moves_of_validate_all(agent):
    env = WorkflowEnv(WorkflowConfig(announced=0.5, late=0.7, foreign=0.2, outdated=0.2))

    def compare(step):
        assert env.labels(step.moment.state).operation.equal(ValidateAll().moves(step.observation))

    rollout(env, agent(env), Episodes.range(64), watch=compare)
