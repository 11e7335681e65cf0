from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch

from tensegra.agents import OracleAgent
from tensegra.envs.program import ProgramConfig, ProgramEnv, encoding, execute, parse
from tensegra.envs.program.language import Symbol
from tensegra.envs.program.seeding import generators
from tensegra.rollout import Episodes, Site, evaluate, rollout
from tensegra.symbolic import Failure, Status


def with_oracle(count=24, tamper=None, **settings):
    env = ProgramEnv(ProgramConfig(**settings))
    return evaluate(env, OracleAgent(env), Episodes.range(count), interventions=tamper and {Site.PROPOSAL: tamper})


@pytest.mark.parametrize(
    "settings",
    [{}, {"latency": (1, 4)}, {"frames": 6}, {"delay": (0, 9)}, {"key_noise": 0.5}, {"conditional": True}],
    ids=str,
)
def test_the_oracle_is_exact_with_the_fewest_commits(settings):
    metrics = with_oracle(**settings)
    assert metrics["exact"].all()
    assert torch.equal(metrics["executor_calls"], metrics["executed"])


def test_utility_is_success_less_the_prices():
    metrics = with_oracle(commit_price=0.01, microstep_price=0.02)
    expected = 1 - 0.01 * metrics["commits"] - 0.02 * metrics["microsteps"]
    torch.testing.assert_close(metrics["utility"], expected, atol=1e-5, rtol=0)


def test_operations_take_their_latency():
    quick, slow = (with_oracle(4, executed=5, shape="chain", latency=(n, n))["microsteps"] for n in (1, 4))
    assert (slow - quick).tolist() == [15] * 4


def test_a_well_typed_wrong_operand_executes_and_spoils_the_answer():
    def swap(action, moment):
        return replace(
            action, operands=torch.where(action.operands[..., 1:] >= 0, action.operands.flip(-1), action.operands)
        )

    metrics = with_oracle(tamper=swap, executed=12, shape="tree")
    assert metrics["rejected"].sum() == 0
    assert metrics["success"].mean() < 0.6
    assert metrics["exact"].mean() < metrics["success"].mean()


def test_committing_before_the_evidence_is_silently_wrong():
    env = ProgramEnv(ProgramConfig(frames=40, executed=4, shape="tree"))

    class Hasty(OracleAgent):
        def act(self, state, memory, context):
            return super().act(replace(state, provisional=torch.zeros_like(state.provisional)), memory, context)

    metrics = evaluate(env, Hasty(env), Episodes.range(24))
    assert metrics["rejected"].sum() == 0
    assert metrics["exact"].mean() < 0.5


def test_stopping_early_or_never_is_a_failure():
    def stop(when):
        return lambda action, moment: replace(action, stop=torch.full_like(action.stop, when))

    early, never = with_oracle(tamper=stop(True), executed=3), with_oracle(tamper=stop(False), executed=3)
    assert (early["success"].sum(), early["truncated"].sum()) == (0, 0)
    assert (never["success"].sum(), never["truncated"].mean()) == (0, 1)
    assert with_oracle(executed=9, shape="chain", max_steps=5)["microsteps"].tolist() == [5] * 24


def test_the_read_out_is_scored_exactly_the_delay_after_the_return():
    def recall(speak_after):
        arrivals = {}

        def speak(action, moment):
            state = moment.state
            if state.store.status()[0, state.layout.root[0]] == Status.AVAILABLE:
                arrivals.setdefault("root", moment.microstep)
            due = moment.microstep - arrivals.get("root", -99) == speak_after
            return action if due else replace(action, report=torch.full_like(action.report, -1))

        return with_oracle(1, speak, delay=(7, 7))["recall"].item()

    assert [recall(microsteps) for microsteps in (6, 7, 8)] == [0, 1, 0]


def test_a_return_is_shown_once_and_a_computed_value_is_in_no_token():
    env, seen = ProgramEnv(ProgramConfig(latency=(3, 3)), programs=[parse("2 + 3")]), []
    rollout(env, OracleAgent(env), Episodes.range(1), watch=seen.append)
    add = (seen[0].moment.state.layout.node == 2).nonzero()[0, 1]
    assert [step.observation.returns.arrived[0, add].item() for step in seen] == [False] * 4 + [True]
    assert seen[-1].observation.returns.content[0, add].tolist() == pytest.approx(encoding.encode(Fraction(5)))
    assert not any(step.observation.features[0, add, -encoding.WIDTH :].any() for step in seen)


def test_tokens_are_shuffled_with_fresh_keys_and_distractors():
    state = ProgramEnv(programs=[parse("1 + 2 * 3 - 4 / 5")]).reset(Episodes.range(8))
    assert len(set((state.tokens.symbol == Symbol.RESULT).long().argmax(1).tolist())) > 2
    assert ((state.layout.node < 0) & state.tokens.present).sum(1).tolist() == [2] * 8
    assert not torch.equal(state.layout.entity, state.layout.node)
    keys = state.tokens.graph.keys
    assert (keys[0] @ keys[1].T).abs().max() < 0.6


def test_generators_that_are_seeded_together_are_numpys_own():
    seeds = [0, 1, 2**32 - 1, 2**32, 2**64 - 1, *Episodes.range(20).seeds("any")]
    for seed, generator in zip(seeds, generators(seeds), strict=True):
        assert generator.bit_generator.state == np.random.default_rng(seed).bit_generator.state


def test_the_table_of_encodings_is_the_formula():
    sizes = [Fraction(odd, 7) * Fraction(2) ** bits for bits in range(-100, 100) for odd in (1, 5, 7)]
    values = [False, True, Failure("any"), *map(Fraction, range(-20, 21)), *sizes, *(-size for size in sizes)]
    assert torch.from_numpy(encoding.TABLE[encoding.codes(values)]).equal(
        torch.tensor([encoding.encode(x) for x in values])
    )


def test_falsified_returns_keep_their_type():
    values = [True, False, Fraction(1, 3), *map(Fraction, range(-17, 18))]
    content = torch.tensor([encoding.encode(value) for value in values])
    wrong = encoding.falsify(content)
    assert torch.equal(wrong[:, :3], content[:, :3])
    assert (wrong != content).any(1).all()
    assert encoding.decode_small(content[4:-1]).tolist() == list(range(33))


def test_a_users_program_is_evaluated_by_nothing_but_the_agent():
    env, steps = ProgramEnv(), []
    result = execute(parse("n = 0\n\n1 + 1 / n"), OracleAgent(env), watch=steps.append)
    assert (result.value, result.error) == (None, "line 3: division by zero")
    assert steps[0].moment.state.reference is None
