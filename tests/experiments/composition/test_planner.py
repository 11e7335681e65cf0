"""The planner, mostly in a world small enough to learn in a second or two."""

from dataclasses import replace

import pytest
import torch
from torch import Tensor

from tensegra import InputError
from tensegra.agents import RandomAgent
from tensegra.agents.planner import Hindsight, Situation, Vocabulary
from tensegra.batches import batched
from tensegra.envs.probe import Move, ProbeConfig, ProbeEnv
from tensegra.envs.program import ProgramEnv
from tensegra.experiments.composition import ModelLearning, PlannerAgent, PlannerConfig
from tensegra.rollout import Episodes, Observation, Spec, Transition, evaluate, rollout
from tensegra.training import Imitation, SaveEvery, TrainerConfig, train

LOOK, LEFT, RIGHT = range(3)
DIALS = ("a", "b", "c")


@batched
class DoorState:
    dials: Tensor
    prize: Tensor
    luck: Tensor
    heard: Tensor
    done: Tensor


class Doors:
    """A prize of 1 is behind one of two doors. One dial is twice the chance that a look misleads, and one its price."""

    spec = Spec(features=6, operations=("look", "left", "right"))

    def __init__(self, noise, price):
        self.noise, self.price = DIALS.index(noise), DIALS.index(price)

    def reset(self, episodes):
        no, prize = torch.zeros(len(episodes), 2, dtype=torch.bool), (episodes.uniform("prize") < 0.5).long()
        return DoorState(episodes.uniform("dials", shape=(3,)), prize, episodes.uniform("luck"), no, no[:, 0])

    def observe(self, state):
        present = torch.ones(len(state.done), 1, dtype=torch.bool)
        available = torch.cat([~state.heard.any(1, keepdim=True), present, present], 1)
        features = torch.cat([state.dials, state.heard, state.done[:, None]], 1)
        return Observation(features[:, None], present, available=available[:, None])

    def step(self, state, action):
        move = action.operation[:, 0]
        looks, says_right = move == LOOK, state.prize.bool() ^ (state.luck < state.dials[:, self.noise] / 2)
        heard = torch.stack([~says_right, says_right], 1) & looks[:, None]
        reward = torch.where(looks, -state.dials[:, self.price] / 2, (move - LEFT == state.prize).float())
        return Transition(replace(state, heard=heard, done=~looks), reward, ~looks, torch.zeros_like(looks))

    def metrics(self, state):
        return {}

    def vocabulary(self):
        def read(observation):
            dials, heard, done = observation.features[:, 0].split([3, 2, 1], 1)
            return Situation(dials, heard > 0, torch.zeros(len(done), 2, dtype=torch.long), 1 - done[:, 0].long())

        return Vocabulary(DIALS, ("heard_left", "heard_right"), ("left", "right"), ("says_right",), read)

    def hindsight(self, before, after):
        return Hindsight(before.prize, after.heard[:, 1:])


def trained(env, steps=10, descents=25, config=None, watch=None, state_file=None, **options):
    torch.manual_seed(0)
    agent = PlannerAgent(env, config or PlannerConfig(regimes=1))
    trainer = TrainerConfig(steps, 512 if isinstance(env, Doors) else 16, 0.04, 0, clip=100, select_episodes=2)
    saving = {"state_file": state_file, "save_every": SaveEvery(steps=1)} if state_file else {}
    train(env, agent, ModelLearning(descents=descents, samples=128, **options), trainer, watch=watch, **saving)
    return agent


def actions(env, agent, count=256, **options):
    taken = []
    rollout(env, agent, Episodes.range(count), watch=lambda step: taken.append(step.action.operation[:, 0]), **options)
    return torch.stack(taken, 1)


@pytest.fixture(scope="module")
def agents():
    return {roles: trained(Doors(*roles), sparsity=0.1) for roles in ("ab", "ca")}


@pytest.fixture(scope="module")
def probe():
    env = ProbeEnv(ProbeConfig(queries=(2,)))
    return env, trained(env, steps=2, descents=30, config=PlannerConfig(max_states=64))


@pytest.mark.parametrize("roles", ["ab", "ca"])
def test_it_learns_whichever_mechanism_it_meets(agents, roles):
    env, agent = Doors(*roles), agents[roles]
    kept = agent.kept_inputs()
    assert [name for name in kept["look/says_right"] if name in DIALS] == [roles[0]]
    assert kept["look/reward"] == (roles[1],)

    # A look earns 1 − noise / 2 − price / 2, and a guess 1 / 2.
    dials = env.reset(Episodes.range(256)).dials
    pays = dials[:, env.noise] + dials[:, env.price] < 1
    agreement = {name: ((actions(env, one)[:, 0] == LOOK) == pays).float().mean() for name, one in agents.items()}
    assert agreement.pop(roles) > 0.9
    assert max(agreement.values()) < 0.8


def test_without_the_penalty_every_head_keeps_every_parameter():
    kept = trained(Doors("a", "b"), steps=4, descents=10, sparsity=0).kept_inputs()
    assert all(inputs[:3] == DIALS for inputs in kept.values())


def test_its_sites_decide_the_action(agents):
    env, agent = Doors("a", "b"), agents["ab"]
    for site in ("prior", "belief"):
        sure = {site: lambda belief, moment: torch.tensor([0.0, 1.0]).expand_as(belief)}
        assert (actions(env, agent, interventions=sure)[:, 0] == RIGHT).float().mean() > 0.98
    favoured = {"expected_free_energy": lambda g, moment: g - 10 * torch.eye(3)[LEFT]}
    assert (actions(env, agent, interventions=favoured) == LEFT).all()


def test_scrambling_the_hidden_fields_changes_no_action(probe):
    env, agent = probe

    class Scrambled(ProbeEnv):
        def observe(self, state):
            hidden = replace(state.hidden, types=3 - state.hidden.types, answers=~state.hidden.answers)
            return super().observe(replace(state, hidden=hidden, plan=None, values=None, totals=None))

        def hindsight(self, *states):
            raise AssertionError("play must need no label")

        labels = public_model = hindsight

    elsewhere = PlannerAgent(Scrambled(env.config), agent.config)
    elsewhere.load_state_dict(agent.state_dict())
    taken = actions(env, agent, 8)
    assert len(taken.unique()) > 1
    assert torch.equal(actions(Scrambled(env.config), elsewhere, 8), taken)


def test_a_checkpoint_plays_alike_in_any_batch(probe, tmp_path):
    env, agent = probe
    agent.save_pretrained(tmp_path)
    loaded, episodes = PlannerAgent.from_pretrained(tmp_path), Episodes.range(6)
    assert loaded.kept_inputs() == agent.kept_inputs()
    apart, together = evaluate(env, loaded, episodes, batch_size=4), evaluate(env, agent, episodes)
    assert all(torch.equal(apart[name], together[name]) for name in ("cost", "flops"))


def test_a_plan_is_charged_when_its_task_begins(probe):
    steps = []
    rollout(*probe, Episodes.range(8), watch=steps.append)
    flops, live = torch.stack([step.decision.flops for step in steps]), torch.stack([s.moment.live for s in steps])
    assert flops.min() > 0
    assert ((flops > flops.min()) & live).sum(0).tolist() == [2] * 8


def test_plans_follow_the_weights(agents):
    env, agent = Doors("a", "b"), PlannerAgent(Doors("a", "b"), PlannerConfig(regimes=1))
    for source in agents.values():
        agent.load_state_dict(source.state_dict())
        assert torch.equal(actions(env, agent), actions(env, source))


def test_training_resumes_exactly(tmp_path):
    def interrupt(update):
        if update.step == 3:
            raise KeyboardInterrupt

    env, settings = Doors("a", "b"), {"steps": 4, "descents": 3}
    with pytest.raises(KeyboardInterrupt):
        trained(env, watch=interrupt, state_file=tmp_path / "state", **settings)
    resumed = trained(env, state_file=tmp_path / "state", **settings)
    torch.testing.assert_close(resumed.state_dict(), trained(env, **settings).state_dict(), rtol=0, atol=0)


def test_probe_labels_say_what_happened():
    env = ProbeEnv(ProbeConfig(factors=("E",)))

    def check(step):
        before, live, move = step.moment.state, step.moment.live, step.action.operation[:, 0]
        labels = env.hindsight(before, step.transition.state)
        no, event, right = labels.outcomes.T
        assert torch.equal(right[live], step.transition.reward[live] == 100)
        assert torch.equal(
            event[live],
            ((before.computed == before.hidden.event.gather(1, before.query()[:, None])[:, 0]) & (move < Move.COMMIT))[
                live
            ],
        )
        assert torch.equal(no[live & (move == Move.PROBE)], labels.hidden[live & (move == Move.PROBE)] > 0)

    rollout(env, RandomAgent(env), Episodes.range(32), watch=check)


def test_what_cannot_be_planned_or_trained_is_refused():
    with pytest.raises(InputError, match="ProgramEnv lacks"):
        PlannerAgent(ProgramEnv())
    with pytest.raises(InputError, match="trains agent=planner"):
        train(Doors("a", "b"), torch.nn.Linear(1, 1), ModelLearning())
    with pytest.raises(InputError, match="no policy for imitation to train; use algorithm=model_learning"):
        train(ProbeEnv(), PlannerAgent(ProbeEnv()), Imitation(), TrainerConfig(steps=1))
    with pytest.raises(InputError, match="sparsity must not be negative"):
        ModelLearning(sparsity=-1)
    with pytest.raises(InputError, match="state must have between 1 and 48"):
        replace(Doors("a", "b").vocabulary(), state=())
