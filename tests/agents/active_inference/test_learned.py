from dataclasses import replace

import pytest
import torch

from tensegra import InputError
from tensegra.agents.active_inference import ActiveInferenceConfig, active_inference
from tensegra.envs.pomdp import PomdpConfig, PomdpEnv
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.registry import Kind, build
from tensegra.rollout import Context, Episodes, Site, Split, evaluate, rollout
from tensegra.runs.checkpoint import load_checkpoint, save_checkpoint
from tensegra.training import PPO, Imitation, TrainerConfig, train
from tensegra.workspace.grounding import index_binding, token_edges
from tensegra.workspace.logits import pointer_logits

SMALL = ActiveInferenceConfig(model="learned", factors=3, states=3, beta=0.5)


def first_steps(agent, env, steps, **interventions):
    """What passed each site, and the decision, at each microstep."""
    seen, records = {}, []

    def recorder(site):
        def record(value, moment):
            seen[site] = interventions.get(site, lambda value: value)(value)
            return seen[site]

        return record

    def watch(step):
        records.append({**seen, "step": step})

    rollout(env, agent, Episodes.range(4), interventions={site: recorder(site) for site in agent.sites}, watch=watch)
    return records[:steps]


@pytest.fixture
def program():
    return ProgramEnv(ProgramConfig(operations=(2, 4), max_steps=2))


@pytest.mark.parametrize("depth", [1, 2])
def test_free_energy_is_that_of_the_learned_model(depth):
    env = PomdpEnv(PomdpConfig(max_steps=2))
    agent = active_inference(env, replace(SMALL, depth=depth, discount=0.9))
    with torch.no_grad():
        agent.model.C0.normal_()
    first, second = first_steps(agent, env, 2)
    model = agent.model()
    (A,), (B,), (C,) = model.A, model.B, model.C

    def one_step(q):
        after = torch.einsum("fnsu,...fs->...ufn", B, q)
        outcome = torch.einsum("fon,...ufn->...ufo", A, after)
        information = -(outcome * outcome.log()).sum(-1) + (after * (A * A.log()).sum(1)).sum(-1)
        return -((outcome * C).sum(-1) + 0.5 * information).sum(-1) - torch.einsum("fsu,...fs->...u", model.R, q), after

    expected, after = one_step(first["belief"])
    if depth == 2:
        expected = (expected[..., None] + 0.9 * one_step(after)[0]).flatten(-2)
    torch.testing.assert_close(first["expected_free_energy"], expected)
    taken = after[torch.arange(4), 0, first["step"].action.operation[:, 0]]
    torch.testing.assert_close(second["prior"][:, 0], 0.99 * taken + 0.01 / 3)


def test_operation_commit_and_stop_come_from_free_energy_alone(program):
    agent = active_inference(program, SMALL)
    (record,) = first_steps(agent, program, 1, expected_free_energy=torch.randn_like)
    policy, chance = record["policy"], (-4 * record["expected_free_energy"].double()).softmax(-1)
    operations, wait, stop = chance[..., :-2], chance[..., -2], chance[..., -1]
    commit = operations.sum(-1)
    close = {"check_dtype": False, "atol": 1e-5, "rtol": 1e-4}
    torch.testing.assert_close(policy.operation.softmax(-1), operations / commit[..., None], **close)
    torch.testing.assert_close(policy.gate.readiness.sigmoid(), commit / (commit + wait), **close)
    torch.testing.assert_close(policy.stop.sigmoid(), (stop * policy.present).amax(1), **close)
    assert policy.fit is None


def test_nothing_reaches_those_choices_but_through_the_belief(program):
    agent = active_inference(program, SMALL)
    (record,) = first_steps(agent, program, 1, belief=torch.Tensor.detach)
    policy = record["policy"]
    (policy.operation.sum() + policy.gate.readiness.sum() + policy.stop.sum()).backward()
    moved = {name for name, weight in agent.named_parameters() if weight.grad is not None}
    assert moved == {"log_precision", "model.A0", "model.B0", "model.C0", "model.R0"}


def test_variational_free_energy_trains_the_model_and_not_the_outcomes(program):
    agent = active_inference(program, SMALL)
    first_steps(agent, program, 1)[0]["policy"].self_supervised.sum().backward()
    assert {name for name, weight in agent.named_parameters() if weight.grad is not None} == {"model.A0", "model.D0"}


def test_a_one_hot_model_keeps_values_and_gradients_finite(program):
    agent = active_inference(program, SMALL)
    with torch.no_grad():
        for logits in (agent.model.A0, agent.model.B0):
            logits.normal_(std=1e4)
    step = first_steps(agent, program, 2)[-1]["step"]
    policy = step.decision.policy
    loss = (policy.log_prob(step.decision.action) + policy.entropy() + policy.self_supervised + policy.value).sum()
    loss.backward()
    assert loss.isfinite()
    assert all(weight.grad.isfinite().all() for weight in agent.parameters() if weight.grad is not None)


def test_a_commit_that_never_reached_the_executor_counts_as_a_wait(program):
    agent, priors = active_inference(program, SMALL), []
    for eagerness in (0, 10):
        leaning = torch.tensor([eagerness] + [0] * len(program.spec.operations) + [-10.0])
        interventions = {
            "expected_free_energy": lambda scores, moment, leaning=leaning: scores - leaning,
            Site.PROPOSAL: lambda action, moment: replace(action, commit=torch.zeros_like(action.commit)),
            "prior": lambda prior, moment: priors.append(prior) or prior,
        }
        rollout(program, agent, Episodes.range(2), interventions=interventions)
    torch.testing.assert_close(priors[1], priors[3])


def test_an_episode_does_not_depend_on_its_batch(program):
    agent, changes = active_inference(program, SMALL), []

    def watch(step):
        if step.moment.microstep == 1:
            changes.append(step.decision.belief_change)

    whole, apart = (evaluate(program, agent, Episodes.range(3), batch_size=n, watch=watch) for n in (3, 1))
    torch.testing.assert_close(changes[0], torch.cat(changes[1:]))
    assert torch.equal(whole["flops"], apart["flops"])


def test_an_unavailable_operation_is_never_taken():
    env = PomdpEnv()
    observation = replace(env.observe(env.reset(Episodes.range(3))), available=torch.eye(3, dtype=torch.bool)[:, None])
    decision = active_inference(env, SMALL).act(observation, None, Context(0, None, lambda site, value: value))
    assert decision.action.operation[:, 0].tolist() == [0, 1, 2]


def test_imitation_lowers_its_losses():
    env = ProgramEnv(ProgramConfig(operations=(1, 1), max_steps=3))
    agent, updates = active_inference(env), []
    config = TrainerConfig(steps=6, episodes=8, matrix_learning_rate=0, select_episodes=1)
    train(env, agent, Imitation(guided=1, window=1), config, watch=updates.append)
    for head in ("operation", "readiness", "hints", "grounding"):
        assert updates[-1].figures[f"loss/{head}"] < 0.9 * updates[0].figures[f"loss/{head}"], head


def test_ppo_teaches_it_to_act_on_what_it_saw(tmp_path):
    (tmp_path / "echo.pomdp").write_text(
        "discount: 0.5 states: 2 actions: 2 observations: 2 T: * uniform O: * identity R: 0:0:*:* 1 R: 1:1:*:* 1"
    )
    env = PomdpEnv(PomdpConfig(file=str(tmp_path / "echo.pomdp"), max_steps=3))
    agent = active_inference(env, SMALL)
    train(env, agent, PPO(discount=0, minibatches=1), TrainerConfig(steps=8, episodes=128, matrix_learning_rate=0))
    # The first step is blind, so chance earns 1.5 and the best play 2.5.
    assert evaluate(env, agent, Episodes.range(256))["utility"].mean() > 2.3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "public"}, "ProgramEnv offers no public generative model"),
        ({"depth": 0}, "depth must be at least 1"),
        ({"depth": 9}, "at most 65,536 plans"),
        ({"width": 47}, "width must be a multiple of"),
    ],
)
def test_bad_settings_are_refused(program, options, message):
    with pytest.raises(InputError, match=message):
        active_inference(program, ActiveInferenceConfig(**options))


def test_variational_free_energy_reaches_the_encoder_through_the_last_belief_only():
    env = PomdpEnv(PomdpConfig(max_steps=2))
    agent = active_inference(env, SMALL)
    losses = [record["step"].decision.policy.self_supervised.sum() for record in first_steps(agent, env, 2)]
    weight = agent.encoder.outcomes[-1].weight
    first, second = (torch.autograd.grad(loss, weight, retain_graph=True, allow_unused=True)[0] for loss in losses)
    assert first is None
    assert second.any()


def test_the_contract_says_what_free_energy_does_not_decide(program):
    with_report, without = (
        "; ".join(active_inference(env, replace(SMALL, shortcut=True)).contract.priors)
        for env in (program, PomdpEnv(PomdpConfig()))
    )
    assert "the report comes from a head" in with_report
    assert "the report" not in without
    assert "free parameters fitted to the policy loss" in without


def test_without_the_shortcut_operands_follow_their_free_energy_and_the_belief_alone(program):
    agent = active_inference(program, SMALL)
    (record,) = first_steps(agent, program, 1, belief=torch.Tensor.detach)
    (record["policy"].pointer.logits.sum() + record["policy"].report.sum()).backward()
    moved = {name.split(".")[0] for name, weight in agent.named_parameters() if weight.grad is not None}
    assert moved == {"read_outs"}
    (record,) = first_steps(agent, program, 1, operand_free_energy=lambda g: g.where(g.isinf(), torch.randn_like(g)))
    assert torch.equal(pointer_logits(record["policy"].pointer), -record["operand_free_energy"])


def test_it_reads_a_bound_graph_as_that_changes():
    env = build(Kind.ENVIRONMENT, {"name": "listops", "examples": 40})
    agent, steps = active_inference(env, SMALL), []
    eager = {"expected_free_energy": lambda scores, moment: torch.randn_like(scores)}
    rollout(env, agent, Episodes.range(4, split=Split.TRAIN), interventions=eager, watch=steps.append)
    pairs = set()
    for step in steps:
        ours, shown = step.decision.memory.surroundings.neighbours, step.observation
        expected = token_edges(shown, index_binding(shown))
        assert torch.equal(ours.query, expected.query)
        assert torch.equal(ours.key, expected.key)
        pairs.add(tuple(ours.key.tolist()))
    assert len(pairs) > 1


@pytest.mark.parametrize("shortcut", [False, True])
def test_a_checkpoint_loads_as_it_was_built_though_its_settings_leave_out_the_shortcut(program, shortcut, tmp_path):
    agent = active_inference(program, ActiveInferenceConfig(shortcut=True) if shortcut else None)
    settings = {"agent": {"name": "active_inference"}, "env": {}, "halting": {"_target_": "MontyIsDone"}}
    save_checkpoint(tmp_path, agent, env=program, settings=settings, contract=agent.contract)
    assert load_checkpoint(tmp_path).agent(program).config.shortcut == shortcut
