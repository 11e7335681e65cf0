"""The structure, capacity, trajectory and interchange audits, on agents whose strengths and faults are known."""

from dataclasses import replace

import pytest
import torch

from tensegra import InputError
from tensegra.agents import OracleAgent
from tensegra.agents.active_inference import active_inference
from tensegra.audits import CapacityAudit, InterchangeAudit, ReturnsAudit, StructureAudit, TrajectoryAudit
from tensegra.batches import batched
from tensegra.envs.pomdp import PomdpConfig, PomdpEnv
from tensegra.envs.probe import ProbeEnv
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.envs.workflow import Recompute, ReuseByKey, ValidateAll, WorkflowConfig, WorkflowEnv
from tensegra.rollout import Action, Contract, Decision, Episodes, Observation, PrivilegedAgent, Spec, Transition
from tensegra.runs import Subject, load_checkpoint, run_audit

PROGRAMS = ProgramEnv(ProgramConfig(operations=(3, 4), max_steps=14))
WORKFLOWS = WorkflowEnv(WorkflowConfig(steps=(3, 5), depth=(2, 2), foreign=0.4, late=0))


def means(audit, env, agent, episodes=8, **options):
    findings = run_audit(audit, Subject(env, agent, Episodes.range(episodes), **options))
    return {name: figure and figure.mean for name, figure in findings.metrics.items()}


@pytest.fixture(scope="module")
def trained():
    return load_checkpoint("builtin:program").agent(PROGRAMS)


def test_an_agent_that_follows_the_graph_needs_it_but_not_its_order(trained):
    found = means(StructureAudit(), PROGRAMS, trained)
    assert (found["success/intact"], found["success/without_first"], found["effect/reordered"]) == (1, 0, 0)
    assert found["success/permuted"] < 0.5


def test_a_rule_that_reads_applicability_is_misled_by_it_and_not_by_the_graph():
    found = means(StructureAudit(), WORKFLOWS, ValidateAll())
    assert max(found["effect/without_other_entities"], found["effect/applicability_dropped"]) < 0
    assert found["utility_effect/permuted"] == found["utility_effect/without_reads"] == 0


class Flawed(PrivilegedAgent):
    """The oracle, with one head spoiled."""

    def __init__(self, spoil):
        self.oracle, self.spoil = OracleAgent(PROGRAMS), spoil

    def act(self, state, memory, context):
        decision = self.oracle.act(state, memory, context)
        return replace(decision, action=self.spoil(decision.action))


def misbound(action):
    return replace(
        action, operands=torch.where(action.operands >= 0, torch.arange(action.commit.shape[1])[:, None], -1)
    )


def idle(action):
    return replace(action, commit=torch.zeros_like(action.commit))


@pytest.mark.parametrize(
    ("spoil", "cure", "other", "head"),
    [(misbound, "bindings", "readiness", "operands"), (idle, "readiness", "bindings", "readiness")],
)
def test_only_the_oracle_for_the_spoiled_head_restores_success(spoil, cure, other, head):
    found = means(CapacityAudit(), PROGRAMS, Flawed(spoil), 4)
    conditions = ("intact", f"oracle_{other}", f"oracle_{cure}", "exact_trace")
    assert [found[f"success/{condition}"] for condition in conditions] == [0, 0, 1, 1]
    heads = ("operation", "operands", "readiness", "stop")
    assert [found[f"agreement/{each}"] for each in heads] == [each != head for each in heads]


@batched
class Place:
    episode: torch.Tensor
    clock: torch.Tensor


class Script:
    """An environment whose states are right or wrong as written, and its own agent."""

    spec, contract, sites = Spec(features=1, operations=("go",)), Contract(()), ()

    def __init__(self, *states):
        self.ends = torch.tensor([len(one) - 1 for one in states])
        self.table = torch.tensor([[state == "x" for state in one.ljust(9, "x")] for one in states])

    def reset(self, episodes):
        return Place(episodes.index, torch.zeros_like(episodes.index))

    def observe(self, state):
        return Observation(torch.zeros(len(state.clock), 1, 1), torch.ones(len(state.clock), 1, dtype=torch.bool))

    def step(self, state, action):
        over = state.clock + 1 == self.ends[state.episode]
        return Transition(replace(state, clock=state.clock + 1), over.float(), over, over & False)

    def metrics(self, state):
        return {}

    def wrong(self, state):
        return self.table[state.episode, state.clock]

    def act(self, observation, memory, context):
        go = observation.present
        return Decision(Action(go.long() * 0, torch.zeros(len(go), 1, 0, dtype=torch.long), go))


@pytest.mark.parametrize("batch_size", [1, 3])
def test_trajectory_figures_pool_the_counts(batch_size):
    script = Script("...", ".xxx.", "x.x", "..x")
    found = means(TrajectoryAudit(), script, script, 4, batch_size=batch_size)
    expected = {"error": 3 / 4, "first_error": 1, "persistence": 2 / 4, "recovery": 2 / 4, "reconvergence": 1 / 4}
    assert {name: found[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("env", [PROGRAMS, ProbeEnv()])
def test_the_oracle_never_errs_so_what_follows_an_error_is_null(env):
    found = means(TrajectoryAudit(), env, OracleAgent(env), 4)
    assert [found[name] for name in ("error", "first_error", "persistence", "recovery")] == [0, None, None, None]


def test_a_wrong_value_is_an_error_before_the_episode_ends():
    swapped = Flawed(
        lambda a: replace(a, operands=a.operands.flip(-1).where((a.operands >= 0).all(-1, True), a.operands))
    )
    for env, agent in ((PROGRAMS, swapped), (WORKFLOWS, ReuseByKey())):
        played = run_audit(TrajectoryAudit(), Subject(env, agent, Episodes.range(8))).records["intact"]
        assert (played["first_error"] < played["microsteps"]).any()
        assert (played["erred"] - played["reconverged"]).equal(1 - played["success"])


def test_the_branch_is_carried_by_the_returns_and_not_by_the_literals(trained):
    found = means(InterchangeAudit(), PROGRAMS, trained)
    conditions = ("intact", "tokens_history", "event", "workspace", "source")
    assert [found[f"agreement/{condition}"] for condition in conditions] == [0, 0, 1, 1, 1]
    assert found["effect/self"] == 0


def test_interchange_does_not_depend_on_the_batch():
    env = PomdpEnv(PomdpConfig(max_steps=3))
    subject = Subject(env, active_inference(env), Episodes.range(8))
    whole, apart = (run_audit(InterchangeAudit(("belief",)), replace(subject, batch_size=n)) for n in (8, 5))
    torch.testing.assert_close(whole.records, apart.records, equal_nan=True)
    assert whole.metrics["effect/belief"].mean == 1


def test_a_rule_follows_the_counterfactual_only_if_it_reads_the_fact():
    reads, ignores = (means(InterchangeAudit(), WORKFLOWS, rule) for rule in (ValidateAll(), ReuseByKey()))
    assert (reads["effect/observation"], ignores["effect/observation"]) == (1, 0)


class Deaf:
    """Is shown no returns, so no change to them can matter."""

    def __init__(self, agent):
        self.agent, self.contract, self.sites = agent, agent.contract, ()

    def act(self, observation, memory, context):
        silence = replace(observation.returns, content=torch.zeros_like(observation.returns.content))
        return self.agent.act(replace(observation, returns=silence), memory, context)


@pytest.mark.parametrize(
    ("audit", "env", "agent"),
    [
        (ReturnsAudit(), ProgramEnv(replace(PROGRAMS.config, max_steps=6)), lambda trained: Deaf(trained.eval())),
        (StructureAudit(), WORKFLOWS, lambda _: Recompute()),
        (CapacityAudit(), PROGRAMS, lambda _: OracleAgent(PROGRAMS)),
        (InterchangeAudit(), WORKFLOWS, lambda _: Recompute()),
    ],
)
def test_an_intervention_that_changes_nothing_measures_exactly_zero(audit, env, agent, trained):
    metrics = run_audit(audit, Subject(env, agent(trained), Episodes.range(4))).metrics
    assert {(f.mean, f.low, f.high) for name, f in metrics.items() if "effect/" in name} == {(0, 0, 0)}


@pytest.mark.parametrize(
    ("audit", "reason"),
    [
        (StructureAudit(), "no graph"),
        (CapacityAudit(), "no oracle"),
        (TrajectoryAudit(), "cannot tell a wrong state"),
        (InterchangeAudit(("workspce",)), "unknown site 'workspce'.*belief"),
    ],
)
def test_each_says_why_it_does_not_apply(audit, reason):
    env = PomdpEnv(PomdpConfig(max_steps=1))
    with pytest.raises(InputError, match=reason):
        audit.population(Subject(env, active_inference(env), Episodes.range(1)))
