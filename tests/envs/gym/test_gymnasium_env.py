import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from tensegra import InputError
from tensegra.agents import GRUAgent, RandomAgent
from tensegra.batches import take
from tensegra.envs.gym import GymnasiumConfig, GymnasiumEnv
from tensegra.rollout import Action, Episodes, evaluate, rollout
from tensegra.runs import load_checkpoint
from tensegra.runs.checkpoint import save_checkpoint
from tensegra.training import PPO, TrainerConfig, train


class Echo(gymnasium.Env):
    """Pays the sum of the action's components, and ends after `length` steps."""

    def __init__(self, actions=None, observations=None, shown=0, length=2, masks=()):
        self.action_space = spaces.Discrete(2) if actions is None else actions
        self.observation_space = spaces.Discrete(1) if observations is None else observations
        self.shown, self.left, self.masks = shown, length, iter(masks)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.shown, self.info()

    def step(self, action):
        assert self.action_space.contains(action)
        assert self.left != 0
        self.left -= 1
        return self.shown, float(np.sum(action)), self.left == 0, False, self.info()

    def info(self):
        return {} if (mask := next(self.masks, None)) is None else {"action_mask": mask}


@pytest.fixture(autouse=True)
def registry():
    before = dict(gymnasium.registry)
    gymnasium.register("Echo-v0", Echo)
    yield
    gymnasium.registry.clear()
    gymnasium.registry.update(before)


@pytest.fixture
def package(tmp_path, monkeypatch):
    """The name of a module, not yet imported, that registers Poles-v0."""
    entry = "gymnasium.envs.classic_control:CartPoleEnv"
    (tmp_path / "poles.py").write_text(f"import gymnasium\ngymnasium.register('Poles-v0', {entry!r})\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield "poles"
    sys.modules.pop("poles", None)


def make(name="Echo-v0", max_steps=None, **kwargs):
    return GymnasiumEnv(GymnasiumConfig(name, kwargs, max_steps), trusted=True)


def action(*operations):
    operation = torch.tensor(operations)[:, None]
    return Action(operation, operation.new_zeros(len(operations), 1, 0), torch.ones_like(operation, dtype=torch.bool))


def test_an_episode_is_the_one_that_gymnasium_plays_from_its_seed():
    env, episodes, steps = make("CartPole-v1"), Episodes.range(3), []
    metrics = rollout(env, RandomAgent(env), episodes, watch=steps.append).metrics
    assert len(metrics["microsteps"].unique()) > 1
    for row, key in enumerate(episodes.seeds("gymnasium")):
        native = gymnasium.make("CartPole-v1")
        observation, total, over = native.reset(seed=key % 2**32)[0], 0, False
        while not over:
            assert steps[total].observation.features[row, 0, [1, 3]].tolist() == observation[[1, 3]].tolist()
            observation, _, over, _, _ = native.step(int(steps[total].action.operation[row]))
            total += 1
        assert metrics["return"][row] == metrics["utility"][row] == total


def test_an_episode_does_not_depend_on_the_batch_or_on_earlier_ones():
    env, episodes = make("Blackjack-v1"), Episodes.range(12)
    results = [evaluate(env, RandomAgent(env), episodes, batch_size=size) for size in (12, 5)]
    torch.testing.assert_close(*results)
    assert len(results[0]["return"].unique()) > 1


def test_discrete_actions_may_start_anywhere_and_are_shown_at_the_next_step():
    env = make(actions=spaces.Discrete(3, start=-1))
    state = env.reset(Episodes.range(2))
    assert env.observe(state).features[:, 0].tolist() == [[1, 0, 0, 0]] * 2
    transition = env.step(state, action(0, 2))
    assert transition.reward.tolist() == [-1, 1]
    assert env.observe(transition.state).features[:, 0].tolist() == [[1, 1, 0, 0], [1, 0, 0, 1]]


def test_multi_discrete_actions_are_their_combinations():
    env = make(actions=spaces.MultiDiscrete([[2], [3]], start=[[10], [-1]], dtype=np.int32))
    assert env.spec.operations == ("10,-1", "10,0", "10,1", "11,-1", "11,0", "11,1")
    transition = env.step(env.reset(Episodes.range(6)), action(*range(6)))
    assert transition.reward.tolist() == [9, 10, 11, 10, 11, 12]
    assert env.observe(transition.state).features[3, 0, 1:].tolist() == [0, 1, 1, 0, 0]


def test_nested_observations_are_flattened_and_bounded_ones_scaled():
    parts = (spaces.Box(0, 255, (1, 2), np.uint8), spaces.Box(-np.inf, np.inf, (1,)))
    space = spaces.Dict(a=spaces.Discrete(2, start=5), b=spaces.Tuple(parts))
    env = make(observations=space, shown={"a": 6, "b": (np.array([[255, 51]], np.uint8), np.array([7], np.float32))})
    assert env.observe(env.reset(Episodes.range(1))).features[0, 0].tolist() == pytest.approx([0, 1, 1, 0.2, 7, 0, 0])


@pytest.mark.parametrize(("max_steps", "microsteps", "truncated"), [(3, 3, 1), (5, 5, 0), (None, 5, 0)])
def test_truncation_is_told_from_termination(max_steps, microsteps, truncated):
    env = make(max_steps=max_steps, length=5)
    metrics = evaluate(env, RandomAgent(env), Episodes.range(1))
    assert (metrics["microsteps"].item(), metrics["truncated"].item()) == (microsteps, truncated)


def test_a_state_cannot_be_branched_or_stepped_twice():
    env = make()
    state = env.reset(Episodes.range(2))
    with pytest.raises(InputError, match="cannot be branched"):
        env.step(take(state, torch.tensor([0, 0])), action(0, 1))
    env.step(state, action(0, 1))
    with pytest.raises(InputError, match="cannot be branched"):
        env.step(state, action(0, 1))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Pendulum-v1", {}, "Pendulum-v1 has the continuous action space"),
        ("CartPoel-v1", {}, "unknown Gymnasium id 'CartPoel-v1'.*CartPole"),
        ("CartPole-v9", {}, "unknown Gymnasium id 'CartPole-v9'"),
        ("not an id", {}, "unknown Gymnasium id 'not an id'"),
        ("no_such_package:Poles-v0", {}, "cannot import 'no_such_package'"),
        ("json:Poles-v0", {}, "even after importing json"),
        ("CartPole-v1", {"colour": 1}, "cannot make CartPole-v1.*colour"),
        ("CartPole-v1", {"max_steps": 0}, "max_steps must be positive"),
        ("Echo-v0", {"actions": spaces.MultiDiscrete([100] * 10)}, "the limit is 65,536"),
        ("Echo-v0", {"actions": spaces.Text(3)}, "unsupported action space"),
        ("Echo-v0", {"observations": spaces.Sequence(spaces.Discrete(2))}, "does not flatten"),
    ],
)
def test_what_cannot_work_is_refused_by_name(name, options, message):
    with pytest.raises(InputError, match=message):
        make(name, **options)


def test_an_observation_of_nan_is_refused():
    env = make(observations=spaces.Box(0, 1, (1,)), shown=np.array([np.nan], np.float32))
    with pytest.raises(InputError, match="NaN"):
        env.reset(Episodes.range(1))


def stored(folder, **options):
    env = make("CartPole-v1")
    agent = GRUAgent(env.spec)
    settings = {"agent": {"name": "gru"}, "env": {"name": "gymnasium", **options}, "halting": {}}
    save_checkpoint(folder, agent, env=env, settings=settings, contract=agent.contract)
    return load_checkpoint(folder)


def test_only_the_caller_can_have_a_module_imported(tmp_path, package):
    checkpoint = stored(tmp_path / "checkpoint", id=f"{package}:Poles-v0")
    with pytest.raises(InputError, match=r"give env=gymnasium env\.id=poles:Poles-v0"):
        checkpoint.env()
    assert package not in sys.modules
    assert make(f"{package}:Poles-v0").spec == checkpoint.env().spec


def test_a_registered_id_does_not_import_the_module_before_it(tmp_path, package):
    assert stored(tmp_path / "checkpoint", id=f"{package}:CartPole-v1").env().spec.features == 6
    assert package not in sys.modules


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trusted": True}, "no option 'trusted'"),
        ({"kwargs": {"plugin": "poles"}}, "passes text"),
        ({"kwargs": {"plugins": [[1, "poles"]]}}, "passes text"),
    ],
)
def test_a_checkpoint_can_neither_vouch_for_itself_nor_pass_text(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        stored(tmp_path, id="CartPole-v1", **options).env()


PAIR = spaces.Tuple([spaces.Discrete(2, start=5), spaces.Discrete(3)])


@pytest.mark.parametrize(
    ("space", "sums"),
    [(spaces.MultiBinary(2), [0, 1, 1, 2]), (spaces.MultiBinary([1, 2]), [0, 1, 1, 2]), (PAIR, [5, 6, 7, 6, 7, 8])],
    ids=str,
)
def test_bits_and_tuples_are_played_as_their_combinations(space, sums):
    env = make(actions=space)
    assert len(env.spec.operations) == len(sums)
    assert env.step(env.reset(Episodes.range(len(sums))), action(*range(len(sums)))).reward.tolist() == sums


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (spaces.Discrete(3, start=-1), np.int8([1, 0, 1])),
        (spaces.MultiBinary(3), np.int8([0, 2, 1])),
        (spaces.MultiDiscrete([2, 3]), (np.int8([1, 1]), np.int8([0, 1, 1]))),
        (PAIR, (np.int8([0, 1]), np.int8([1, 0, 1]))),
    ],
    ids=["discrete", "bits", "multi", "tuple"],
)
def test_a_mask_allows_what_the_space_would_sample_under_it(space, mask):
    env = make(actions=space, masks=[mask])
    available = env.observe(env.reset(Episodes.range(1))).available[0, 0]
    space.seed(0)
    sampled = {",".join(map(str, np.ravel(space.sample(mask)))) for _ in range(100)}
    assert {name for name, allowed in zip(env.spec.operations, available, strict=True) if allowed} == sampled


def test_agents_obey_a_mask_that_comes_and_goes():
    env, steps = make(length=4, masks=[None, [0, 1], [1, 0], [0, 0]]), []
    agent = GRUAgent(env.spec)
    train(env, agent, PPO(), TrainerConfig(steps=1, episodes=4))
    rollout(env, agent, Episodes.range(32), explore=True, watch=steps.append)
    assert steps[0].observation.available is None
    assert [step.action.operation.unique().tolist() for step in steps] == [[0, 1], [1], [0], [0, 1]]


@pytest.mark.parametrize("mask", [[1, 0, 1], [1, 2], "on"])
def test_a_mask_that_does_not_fit_is_refused(mask):
    with pytest.raises(InputError, match=r"action_mask .* needs 2 entries"):
        make(masks=[mask]).reset(Episodes.range(1))


class Mission(gymnasium.Space):
    def contains(self, x):
        return isinstance(x, str)


class Room(gymnasium.Env):
    def __init__(self, seen=None, chosen=None):
        self.observation_space = seen or spaces.Dict(cell=spaces.Discrete(2), mission=Mission())
        self.action_space = chosen or spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return {"cell": 1, "mission": "go"}, {}


def made_by(creator, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Own-v0", gymnasium.envs.registration.EnvSpec("Own-v0", creator))
    return GymnasiumEnv(GymnasiumConfig("Own-v0"))


@pytest.mark.parametrize(
    ("room", "message"),
    [
        (Room, r"space Mission at observation\['mission'\].*FilterObservation"),
        (lambda: Room(Mission()), "observation space Mission, which"),
        (lambda: Room(spaces.Tuple([spaces.Discrete(2), spaces.Dict(a=Mission())])), r"observation\[1\]\['a'\]"),
        (lambda: Room(spaces.Discrete(2), Mission()), "action space Mission;"),
    ],
)
def test_a_space_of_the_users_own_is_refused_by_its_place(room, message, monkeypatch):
    with pytest.raises(InputError, match=message):
        made_by(room, monkeypatch)


def test_the_wrapper_that_the_refusal_names_is_a_way_out(monkeypatch):
    env = made_by(lambda: gymnasium.wrappers.FilterObservation(Room(), ["cell"]), monkeypatch)
    assert env.reset(Episodes.range(1)).features.tolist() == [[0, 1, 0, 0]]
