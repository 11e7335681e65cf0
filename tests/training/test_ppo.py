import math
from dataclasses import replace
from itertools import product

import pytest
import torch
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
from tensegra.attention import DensePointer
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.halting import from_config
from tensegra.rollout import Action, Contract, Decision, Episodes, Observation, Spec, Transition, evaluate
from tensegra.training import PPO, TrainerConfig, train
from tensegra.training.ppo import collect, generalised_advantages, leave_one_out
from tensegra.workspace import Policy
from tensegra.workspace.gates import GlobalGate, LocalGate, OpenGate


class Cue:
    """A bit is shown once. Repeating it at the episode's last step, the second or the third, earns `prize`."""

    spec = Spec(features=3, operations=("zero", "one"))

    def __init__(self, prize=1.0, afterwards=0.0):
        self.prize, self.afterwards = prize, afterwards

    def reset(self, episodes):
        cue = (episodes.uniform("cue") > 0.5).long()
        return cue, 2 + (episodes.uniform("length") > 0.5).long(), torch.zeros_like(cue)

    def observe(self, state):
        cue, length, clock = state
        features = torch.stack(
            [(clock == 0) * (2 * cue - 1), clock == length - 1, (clock >= length) * self.afterwards], 1
        )
        return Observation(features.float()[:, None], torch.ones(len(cue), 1, dtype=torch.bool))

    def step(self, state, action):
        cue, length, clock = state
        last = clock == length - 1
        reward = self.prize * (last & (action.operation[:, 0] == cue)) + self.afterwards * (clock >= length)
        return Transition((cue, length, clock + 1), reward, last, torch.zeros_like(last))

    def metrics(self, state):
        return {}


class Treadmill:
    """Pays 1 a step and shows the clock. Even episodes end after 2 steps, and odd ones after 3."""

    spec = Spec(features=1, operations=("on",))

    def __init__(self, terminates):
        self.terminates = terminates

    def reset(self, episodes):
        return 2 + episodes.index % 2, torch.zeros(len(episodes))

    def observe(self, state):
        return Observation(state[1][:, None, None], torch.ones(len(state[1]), 1, dtype=torch.bool))

    def step(self, state, action):
        length, clock = state
        over = clock + 1 >= length
        return Transition(
            (length, clock + 1), torch.ones_like(clock), over & self.terminates, over & (not self.terminates)
        )

    def metrics(self, state):
        return {}


class Table(nn.Module):
    """Fixed logits, with keyed noise on them; a value of 10 more than the first feature; and a loss of its own."""

    contract, sites = Contract(inputs=()), ()

    def __init__(self, operations):
        super().__init__()
        self.logits, self.own = nn.Parameter(torch.zeros(operations)), nn.Parameter(torch.tensor(3.0))

    def act(self, observation, memory, context):
        present, first = observation.present, observation.features[:, 0, 0]
        logits = self.logits + context.uniform("mood", (1, len(self.logits)))
        takes = torch.zeros(len(self.logits), 0, dtype=torch.bool)
        policy = Policy(present, logits, takes, OpenGate(first[:, None], present), value=10 + first)
        policy = replace(policy, self_supervised=self.own.square().expand(len(present)))
        return Decision(policy.choose(context.uniform)[0], policy=policy)


def gradients(algorithm, env, agent, count=8):
    """Of every step that one update asks for, with the weights left alone."""
    found = []

    def descend(loss):
        agent.zero_grad()
        loss.backward()
        found.append(torch.cat([w.grad.flatten() for w in agent.parameters() if w.grad is not None]))

    figures = algorithm.update(env, agent, Episodes.range(count), None, 0.0, descend)
    return found, figures


def typed_policy(gate, batch):
    """Two candidates and one of padding; an operation with no operand, and one with one."""
    random = torch.Generator().manual_seed(1)

    def draw(*shape):
        return torch.randn(1, *shape, generator=random).expand(batch, *shape)

    present = torch.tensor([True, True, False]).expand(batch, 3)
    pointer = DensePointer(draw(3, 1, 3).masked_fill(~present[:, None, None], -torch.inf))
    takes = torch.tensor([[False], [True]])
    return Policy(present, draw(3, 2), takes, gate(draw(3) + 1, present), pointer, fit=draw(3) + 1, stop=draw())


@pytest.mark.parametrize("gate", [LocalGate, GlobalGate])
def test_log_prob_and_entropy_are_those_of_the_samples(gate):
    idle = (0, -1, 0)
    proposals = [idle, (0, -1, 1), (1, 0, 1), (1, 1, 1)]
    pairs = [pair for pair in product(proposals, repeat=2) if gate is LocalGate or idle in pair]
    table, stop = torch.tensor([[*pair, idle] for pair in pairs] * 2), torch.arange(2 * len(pairs)) >= len(pairs)
    policy = typed_policy(gate, len(table))
    log_p = policy.log_prob(Action(table[..., 0], table[..., 1:2], table[..., 2].bool(), stop=stop))
    assert log_p.exp().sum().item() == pytest.approx(1, abs=1e-5)
    assert policy.entropy()[0].item() == pytest.approx(-(log_p.exp() * log_p).sum().item(), abs=1e-5)

    many, episodes = typed_policy(gate, 20_000), Episodes.range(20_000)
    drawn, _ = many.choose(lambda stream, shape: episodes.uniform(stream, 0, shape))
    effect = torch.stack([drawn.operation, drawn.operands[..., 0], drawn.commit.long()], -1)
    effect = effect.where(drawn.commit[..., None], torch.tensor(idle))
    same = (effect[:, None] == table).flatten(2).all(2) & (drawn.stop[:, None] == stop)
    torch.testing.assert_close(same.float().mean(0), log_p.exp(), atol=0.01, rtol=0)
    torch.testing.assert_close(many.log_prob(drawn), log_p[same.long().argmax(1)])


def test_an_operation_that_is_ruled_out_leaves_gradients_finite():
    logits, present = torch.zeros(1, 1, 2, requires_grad=True), torch.ones(1, 1, dtype=torch.bool)
    masked = logits.masked_fill(torch.tensor([False, True]), -torch.inf)
    policy = Policy(present, masked, torch.zeros(2, 0, dtype=torch.bool), OpenGate(logits[..., 0], present))
    (policy.entropy() + policy.log_prob(policy.choose()[0])).sum().backward()
    assert policy.entropy().item() == 0
    assert logits.grad.isfinite().all()


def test_advantages_are_the_weighted_mean_of_n_step_returns():
    lengths, terminates, discount, decay = [5, 3, 3, 1], [False, True, False, True], 0.9, 0.6
    reward, value, time = torch.randn(5, 4), torch.randn(6, 4), torch.arange(5)[:, None]
    live, terminated = time < torch.tensor(lengths), (time == torch.tensor(lengths) - 1) & torch.tensor(terminates)
    found = generalised_advantages(reward.masked_fill(~live, math.nan), value, terminated, live, discount, decay)
    expected = torch.zeros(5, 4)
    for row, end in enumerate(lengths):
        for start in range(end):
            for stop in range(start + 1, end + 1):
                gained = sum(discount ** (t - start) * reward[t, row] for t in range(start, stop))
                rest = 0 if stop == end and terminates[row] else discount ** (stop - start) * value[stop, row]
                weight = decay ** (stop - start - 1) * (1 if stop == end else 1 - decay)
                expected[start, row] += weight * (gained + rest - value[start, row])
    torch.testing.assert_close(found, expected)


def test_without_a_critic_the_baseline_is_the_other_live_episodes():
    returns, live = torch.tensor([[1.0, 2, 6], [5, 9, 9]]), torch.tensor([[True, True, True], [True, False, False]])
    assert leave_one_out(returns, live).tolist() == [[-3, -1.5, 4.5], [5, 0, 0]]


@pytest.mark.parametrize("terminates", [False, True])
def test_only_an_episode_that_is_cut_off_is_bootstrapped(terminates):
    _, figures = gradients(PPO(discount=1, gae_lambda=1), Treadmill(terminates), Table(1), count=2)
    steps = [(length, clock) for length in (2, 3) for clock in range(length)]
    scale = math.sqrt(sum((length - clock) ** 2 for length, clock in steps) / 5)
    errors = [(length - clock) / scale + (0 if terminates else 10 + length) - (10 + clock) for length, clock in steps]
    assert figures["loss/value"] == pytest.approx(sum(error**2 for error in errors) / 5, rel=1e-5)


def test_a_halting_strategy_cuts_off_and_does_not_terminate():
    halting = from_config({"_target_": "MaxTotalSteps", "max_total_steps": 1})
    experience = collect(Treadmill(terminates=True), Table(1), Episodes.range(2), halting)
    assert not experience.terminated.any()
    assert experience.value.tolist() == [[10, 10], [11, 11]]


def test_what_follows_an_episodes_end_reaches_no_gradient():
    agent = GRUAgent(Cue.spec, GRUConfig(width=8))
    nn.init.normal_(agent.critic.value.weight)
    clean, _ = gradients(PPO(epochs=1), Cue(), agent)
    dirty, _ = gradients(PPO(epochs=1), Cue(afterwards=1e3), agent)
    assert all(gradient.any() for gradient in clean)
    torch.testing.assert_close(dirty, clean)


def test_the_agents_own_loss_is_added_and_its_keyed_draws_are_replayed():
    found, figures = gradients(PPO(epochs=3, minibatches=2), Cue(), Table(2))
    assert [gradient[-1].item() for gradient in found] == pytest.approx([6] * 6)
    assert figures["kl"] == 0


def test_windows_take_more_steps_over_the_same_microsteps():
    agent = Table(2)
    (whole,), _ = gradients(PPO(epochs=1, minibatches=1), Treadmill(True), agent, count=2)
    parts, _ = gradients(PPO(epochs=1, minibatches=1, window=1), Treadmill(True), agent, count=2)
    assert len(parts) == 3
    torch.testing.assert_close(sum(parts) * 2, whole * 5)


def test_clipping_stops_the_policy_from_running_away():
    class Bandit(Treadmill):
        def step(self, state, action):
            over = torch.ones(len(state[1]), dtype=torch.bool)
            return Transition(state, action.operation[:, 0].float(), over, ~over)

    def moved(clip):
        agent = Table(2)

        def descend(loss):
            agent.logits.data -= 0.2 * torch.autograd.grad(loss, agent.logits)[0]

        algorithm = PPO(clip=clip, entropy_weight=0, epochs=20, minibatches=1)
        algorithm.update(Bandit(True), agent, Episodes.range(64), None, 0.0, descend)
        return agent.logits.diff().item()

    assert 0.1 < moved(0.1) < 0.6
    assert moved(10.0) > 2


@pytest.mark.parametrize(
    "make",
    [
        lambda spec: WorkspaceAgent(spec, WorkspaceConfig(width=12)),
        lambda spec: WorkspaceAgent(spec, WorkspaceConfig(width=12, gate="global", transitions="learned", critic=True)),
        lambda spec: GRUAgent(spec, GRUConfig(width=8)),
        lambda spec: TransformerAgent(spec, TransformerConfig(width=8, depth=1)),
    ],
)
def test_replay_reproduces_typed_actions_in_the_program_environment(make):
    env = ProgramEnv(ProgramConfig(operations=(1, 3), max_steps=3))
    found, figures = gradients(PPO(epochs=1, window=2), env, make(env.spec).train(), count=4)
    assert figures["kl"] == pytest.approx(0, abs=1e-6)
    assert all(gradient.isfinite().all() and gradient.any() for gradient in found)


@pytest.mark.parametrize(
    ("make", "prize"),
    [
        (lambda: WorkspaceAgent(Cue.spec, WorkspaceConfig(width=16, history=1)), 1.0),
        (lambda: WorkspaceAgent(Cue.spec, WorkspaceConfig(width=16, history=1, critic=False)), 1e-3),
        (lambda: GRUAgent(Cue.spec, GRUConfig(width=16)), 1e3),
        (lambda: TransformerAgent(Cue.spec, TransformerConfig(width=16, depth=1)), 1.0),
    ],
)
def test_it_learns_to_remember_whatever_the_rewards_scale(make, prize):
    env, agent = Cue(prize), make()
    train(env, agent, PPO(minibatches=1), TrainerConfig(steps=14, episodes=128, matrix_learning_rate=0))
    assert evaluate(env, agent, Episodes.range(64))["utility"].mean().item() == pytest.approx(prize)


def test_an_agent_with_no_policy_is_refused():
    with pytest.raises(InputError, match="RandomAgent gives none"):
        collect(Cue(), RandomAgent(Cue()), Episodes.range(2), None)


@pytest.mark.parametrize("option", [{"discount": 1.1}, {"clip": 0}, {"epochs": 0}, {"entropy_weight": math.nan}])
def test_bad_options_are_refused_by_name(option):
    with pytest.raises(InputError, match=next(iter(option))):
        PPO(**option)
