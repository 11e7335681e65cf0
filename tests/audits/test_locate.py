"""The locate audit, on agents whose one error is known."""

import json
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest
import torch

from tensegra import InputError
from tensegra.agents import OracleAgent, RandomAgent
from tensegra.audits import LocateAudit
from tensegra.batches import batched
from tensegra.cli import main
from tensegra.envs.pomdp import PomdpConfig, PomdpEnv
from tensegra.envs.program import ProgramConfig, ProgramEnv, parse
from tensegra.envs.program.language import Symbol
from tensegra.envs.workflow import ValidateAll, WorkflowConfig, WorkflowEnv
from tensegra.envs.workflow.public import Move
from tensegra.halting import from_config
from tensegra.rollout import Action, Contract, Decision, Episodes, Labels, Observation, Spec, Transition
from tensegra.runs import Subject, load_checkpoint, run_audit
from tensegra.symbolic import Status

CONDITIONALS = ProgramEnv(ProgramConfig(operations=(2, 3), conditional=True, distractors=0, max_steps=12))


def locate(env, agent, episodes=1, halting=None, **options):
    return run_audit(LocateAudit(**options), Subject(env, agent, Episodes.range(episodes), halting))


class Erring(OracleAgent):
    """The oracle, with each action edited."""

    def __init__(self, env, edit):
        super().__init__(env)
        self.edit = edit

    def act(self, state, memory, context):
        decision = super().act(state, memory, context)
        return replace(decision, action=self.edit(decision.action, state, context.microstep))


def located(source, edit):
    env = ProgramEnv(ProgramConfig(distractors=0), programs=[parse(source)])
    # Programs that are given are not scored, so they are passed off as drawn.
    env._draw, env.programs = lambda episodes, programs=env.programs: list(programs) * len(episodes), ()
    return locate(env, Erring(env, edit)).details[0]


def flipped(action, state, *symbols):
    there = torch.isin(state.tokens.symbol, torch.tensor(symbols))[..., None]
    return replace(action, operands=action.operands.flip(-1).where(there, action.operands))


def test_harmless_deviations_before_the_harmful_one_are_passed_over():
    def edit(action, state, microstep):
        refused = (state.tokens.symbol == Symbol.SUB) & (microstep == 0)
        return flipped(replace(action, commit=action.commit | refused), state, Symbol.ADD, Symbol.SUB)

    found = located("(1 + 2) - 7", edit)
    assert (found["fault"], found["did"], found["oracle"]) == ("wrong_operand", "sub(7, n1)", "sub(n1, 7)")
    assert (found["first_deviation"], found["microstep"], found["rescued"]) == (0, 3, True)


def test_a_wrong_value_that_never_reaches_the_answer_is_not_blamed():
    found = located("max(1 - 2, 8) / 2", lambda action, state, _: flipped(action, state, Symbol.SUB, Symbol.DIV))
    assert (found["did"], found["rescued"]) == ("div(2, n2)", True)


def test_only_one_decision_is_repaired():
    found = located("(1 - 2) / 8", lambda action, state, _: flipped(action, state, Symbol.SUB, Symbol.DIV))
    assert (found["fault"], found["did"], found["rescued"]) == ("wrong_operand", "sub(2, 1)", False)
    assert found["repairs"]["operands"]["first_error"] == found["microstep"] + 1


def test_a_branch_taken_before_its_condition_returns_is_premature():
    def edit(action, state, microstep):
        hasty = (state.tokens.symbol == Symbol.IF) & (microstep == 0)
        operands = torch.stack([state.layout.operands[..., 1], torch.full_like(action.operation, -1)], -1)
        return replace(action, commit=action.commit | hasty, operands=operands.where(hasty[..., None], action.operands))

    found = located("5 if 2 < 1 else 6", edit)
    assert (found["fault"], found["did"], found["oracle"]) == ("premature_readiness", "copy(5)", "no commit")
    assert found["rescued"]


def withheld(action, state, symbol):
    return replace(action, commit=action.commit & (state.tokens.symbol != symbol))


def added(action, state, symbol):
    there = state.tokens.symbol == symbol
    return replace(action, operation=action.operation.masked_fill(there, ProgramEnv.spec.operations.index("add")))


@pytest.mark.parametrize(
    ("edits", "fault", "repair"),
    [
        ([added], "wrong_operation", "operation"),
        ([flipped], "wrong_operand", "operands"),
        ([withheld], "never_commits", "commit"),
        ([withheld, flipped], "never_binds", "bind"),
    ],
)
def test_a_fault_is_named_by_the_one_repair_that_helps(edits, fault, repair):
    found = located("(1 + 2) - 7", lambda action, state, _: edited(action, state, edits, Symbol.SUB))
    assert (found["fault"], found["repair"], found["oracle"], found["rescued"]) == (fault, repair, "sub(n1, 7)", True)
    assert [name for name, effect in found["repairs"].items() if effect["accepted"]] == [repair]


def edited(action, state, edits, symbol):
    for edit in edits:
        action = edit(action, state, symbol)
    return action


@pytest.mark.parametrize("edits", [[added, flipped], [added, flipped, withheld]], ids=["made", "withheld"])
def test_a_decision_that_is_wrong_in_both_operation_and_operands_is_unexplained(edits):
    found = located("(1 + 2) - 7", lambda action, state, _: edited(action, state, edits, Symbol.SUB))
    assert (found["fault"], found["oracle"], found["rescued"]) == ("unexplained", "sub(n1, 7)", False)
    assert len(found["repairs"]) >= 2
    assert {effect["first_error"] for effect in found["repairs"].values()} == {found["microstep"]}


def test_one_mistake_at_two_places_is_one_fault_and_of_two_mistakes_at_once_the_first_is_named():
    source = "(9 - 2) * (8 / 4)"
    found = located(source, lambda action, state, _: flipped(action, state, Symbol.SUB, Symbol.DIV))
    assert (found["fault"], len(found["candidates"]), found["rescued"]) == ("wrong_operand", 2, True)
    found = located(source, lambda action, state, _: added(flipped(action, state, Symbol.SUB), state, Symbol.DIV))
    assert (found["fault"], found["did"], found["same_microstep"]) == ("wrong_operation", "add(8, 4)", True)
    assert not found["repairs"]["operands"]["accepted"]


def test_a_repaired_gate_does_not_pick_the_right_one_of_changing_proposals():
    def edit(action, state, microstep):
        return edited(action, state, [withheld, flipped] if microstep % 2 else [withheld], Symbol.SUB)

    found = located("(1 + 2) - 7", edit)
    assert (found["fault"], found["microstep"], found["proposed"]) == ("never_binds", 3, "sub(7, n1)")


def test_commits_that_use_up_the_budget_are_needless():
    source = "-" * 12 + "(1 - 2)"
    found = located(f"abs(abs(abs({source}))) + 1", lambda action, state, _: restless(action, state))
    assert (found["fault"], found["repair"]) == ("needless_commit", "wait")


def test_a_commit_at_a_token_that_is_never_due_is_needless():
    def answers_with_a_literal(action, state, microstep):
        there = (state.layout.node == 0) & (microstep == 0)
        operands = action.operands.masked_fill(there[..., None], -1)
        operands[..., 0][there] = there.long().argmax(1)[there.any(1)]
        operation = action.operation.masked_fill(there, ProgramEnv.spec.operations.index("answer"))
        return replace(action, operation=operation, operands=operands, commit=action.commit | there)

    found = located("1 + 2", answers_with_a_literal)
    assert (found["fault"], found["did"], found["rescued"]) == ("needless_commit", "answer(1)", True)


def restless(action, state):
    filled = state.demand.supplied & (state.demand.status != Status.EMPTY)
    return replace(action, commit=action.commit | filled)


def test_answering_without_stopping_and_stopping_without_answering():
    class Unending(OracleAgent):
        def act(self, state, memory, context):
            return replace(super().act(state, memory, context), conclusions=None)

    findings = locate(CONDITIONALS, Unending(CONDITIONALS), 4)
    assert findings.metrics["fault/never_stops"].mean == findings.metrics["rescued"].mean == 1
    found = located("1 + 2", lambda action, state, _: withheld(action, state, Symbol.RESULT))
    assert (found["fault"], found["did"], found["rescued"]) == ("never_commits", "no commit, and stop", True)


def then(action, state):
    first = state.layout.operands[..., 1].where(state.tokens.symbol == Symbol.IF, action.operands[..., 0])
    return replace(action, operands=torch.stack([first, action.operands[..., 1]], -1))


def test_a_literal_condition_is_ignored_unless_the_agent_misbinds_elsewhere_too():
    source = "(1 + 2) * (5 if False else 6)"
    found = located(source, lambda action, state, _: then(action, state))
    assert (found["fault"], found["did"]) == ("ignored_information", "copy(5)")
    assert "lost_return" not in found["tests"]
    found = located(source, lambda action, state, _: flipped(then(action, state), state, Symbol.ADD))
    assert (found["fault"], found["did"]) == ("wrong_operand", "copy(5)")


@pytest.mark.parametrize(("gain", "fault"), [(0, "lost_return"), (1, "never_commits")])
def test_a_stall_is_a_lost_return_only_if_the_operand_left_no_trace(gain, fault):
    env = ProgramEnv(ProgramConfig(distractors=0, max_steps=10))
    env._draw = lambda episodes: [parse("(1 + 2) * 3")] * len(episodes)
    agent = load_checkpoint("builtin:program").agent(env)
    agent.encoder.encode.weight.data *= gain
    act = agent.act

    def never_multiplies(observation, memory, context):
        decision = act(observation, memory, context)
        commit = decision.action.commit & (observation.features[..., Symbol.MUL] == 0)
        return replace(decision, action=replace(decision.action, commit=commit))

    agent.act = never_multiplies
    found = locate(env, agent, probe_episodes=64).details[0]
    assert (found["fault"], found["oracle"], found["needed"]) == (fault, "mul(n1, 3)", "n1 = 3")


def test_a_supplied_step_counts_only_if_it_rescues():
    def edit(action, state, _):
        return withheld(edited(action, state, [withheld, flipped], Symbol.SUB), state, Symbol.MUL)

    found = located("(3 - 7) * 2", edit)
    assert (found["fault"], found["repairs"]["bind"]["first_error"]) == ("unexplained", found["microstep"] + 1)


def with_literals_unbound(shut, operation=None):
    env = ProgramEnv(ProgramConfig(distractors=0, max_steps=10))
    env._draw = lambda episodes: [parse("(1 + 2) * 5")] * len(episodes)
    agent = load_checkpoint("builtin:program").agent(env)

    def unbind(_, arguments, binding):
        if arguments[2] is not None:  # It is made once an episode.
            return binding
        lost = arguments[0].features[..., Symbol.LITERAL, None] > 0
        return replace(binding, key=replace(binding.key, weight=binding.key.weight.masked_fill(lost, 0)))

    def cautious(observation, memory, context, act=agent.act):
        decision = act(observation, memory, context)
        commit = decision.action.commit & (decision.action.operands[..., 0] >= 0) & (not shut)
        named = decision.action.operation
        named = named if operation is None else torch.full_like(named, env.spec.operations.index(operation))
        return replace(decision, action=replace(decision.action, operation=named, commit=commit))

    agent.grounding.register_forward_hook(unbind)
    agent.act = cautious
    return locate(env, agent).details[0]


def test_grounding_that_leaves_the_operation_wrong_behind_a_shut_gate_explains_nothing():
    assert with_literals_unbound(True, "mul")["fault"] == "unexplained"


@pytest.mark.parametrize("shut", [False, True])
def test_an_operand_that_is_bound_to_nothing_is_ungrounded(shut):
    found = with_literals_unbound(shut)
    assert (found["fault"], found["oracle"], found["rescued"]) == ("ungrounded", "add(1, 2)", False)
    assert [name for name, effect in found["repairs"].items() if effect["accepted"]] == ["ground"]
    assert found["proposal_only"] == shut


def test_a_time_out_is_not_put_down_to_the_agent():
    halting = from_config({"_target_": "MaxTotalSteps", "max_total_steps": 2})
    found = locate(CONDITIONALS, OracleAgent(CONDITIONALS), halting=halting).details[0]
    assert (found["fault"], found["why"]) == ("unexplained", "the oracle would have made every decision")


def test_with_no_failure_it_says_so():
    findings = locate(CONDITIONALS, OracleAgent(CONDITIONALS), 4)
    assert findings.verdict == "No episode of 4 failed, so there is no fault to locate."
    assert findings.metrics["fault/unexplained"] is None


def test_with_no_workspace_to_probe_a_lost_return_is_not_guessed_at():
    agent = load_checkpoint("builtin:program").agent(CONDITIONALS)
    agent.encoder.encode.weight.data.zero_()
    probed = locate(CONDITIONALS, agent, 12, probe_episodes=48)
    assert probed.metrics["fault/lost_return"].mean == 1
    blind = locate(CONDITIONALS, SimpleNamespace(act=agent.act, contract=agent.contract, sites=()), 12)
    assert blind.details.keys() == probed.details.keys()
    for found in blind.details.values():
        assert found["tests"]["lost_return"]["fits"] is None
        assert found["fault"] not in ("lost_return", "ignored_information")


def test_stopping_a_workflow_early_is_no_stale_dependency():
    class Quitter(ValidateAll):
        def choices(self, view, observation):
            return [(Move.STOP, view["result"]), *super().choices(view, observation)]

    findings = locate(WorkflowEnv(WorkflowConfig(steps=(3, 5), depth=(2, 2))), Quitter(), 4)
    assert {(one["fault"], one["name"][:6]) for one in findings.details.values()} == {("premature_readiness", "result")}


@batched
class Count:
    clock: torch.Tensor
    right: torch.Tensor


class LastWord:
    """A user's environment, with labels and no more. The oracle always says yes, and only the third word counts."""

    spec = Spec(features=1, operations=("no", "yes"))

    def reset(self, episodes):
        return Count(torch.zeros_like(episodes.index), episodes.index < 0)

    def observe(self, state):
        return Observation(torch.zeros(len(state.clock), 1, 1), torch.ones(len(state.clock), 1, dtype=torch.bool))

    def step(self, state, action):
        over = state.clock == 2
        after = Count(state.clock + 1, over & (action.operation[:, 0] == 1))
        return Transition(after, after.right.float(), over, over & False)

    def metrics(self, state):
        return {"success": state.right}

    def labels(self, state):
        yes = torch.ones(len(state.clock), 1, dtype=torch.long)
        return Labels(yes, yes.new_zeros(len(yes), 1, 0), yes.bool())


class Speaker:
    contract, sites = Contract(inputs=()), ()

    def __init__(self, word):
        self.word = word

    def act(self, observation, memory, context):
        word = self.word(observation.present.shape)
        return Decision(Action(word, word.new_zeros(*word.shape, 0), observation.present))


def test_with_labels_alone_the_repairs_find_the_deviation_that_mattered():
    denier = Speaker(lambda shape: torch.zeros(shape, dtype=torch.long))
    found = locate(LastWord(), denier).details[0]
    assert (found["first_deviation"], found["microstep"], found["rescued"]) == (0, 2, True)
    found = locate(LastWord(), denier, max_repairs=2).details[0]
    assert (found["fault"], found["microstep"], found["rescued"]) == ("unexplained", 0, False)


def test_an_agent_that_tosses_torchs_coin_is_replayed_exactly():
    findings = locate(LastWord(), Speaker(lambda shape: torch.randint(2, shape)), 32)
    assert findings.metrics["rescued"].mean == 1
    assert findings.metrics["rescued"].n == len(findings.details) > 4


def test_an_agent_that_cannot_be_replayed_is_not_explained():
    calls = count()
    found = locate(LastWord(), Speaker(lambda shape: torch.full(shape, int(next(calls) > 2)))).details[0]
    assert found["why"] == "the episode went another way when it was played again"


def test_it_says_why_it_cannot_run():
    tiger = PomdpEnv(PomdpConfig())
    with pytest.raises(InputError, match="no oracle"):
        locate(tiger, RandomAgent(tiger))
    with pytest.raises(InputError, match="unknown site 'mind'; this agent has none"):
        locate(LastWord(), Speaker(None), probe_site="mind")
    with pytest.raises(InputError, match="probe_episodes must be between"):
        LocateAudit(probe_episodes=0)


def test_one_command_gives_the_verdict_and_each_episodes_evidence(tmp_path):
    main(["audit", "audit=locate", "env=workflow", "agent=reuse_by_key", "episodes=8", f"out={tmp_path}"])
    summary, details = (json.loads((tmp_path / name).read_bytes()) for name in ("summary.json", "details.json"))
    found = details["audits"]["locate"].values()
    assert "by stale dependency" in summary["verdict"]
    assert summary["metrics"]["fault/stale_dependency"]["mean"] == 1
    assert len(found) == round(8 * (1 - summary["metrics"]["success"]["mean"]))
    assert all(one["did"] != one["oracle"] and one["tests"]["stale_dependency"]["flaws"] for one in found)
