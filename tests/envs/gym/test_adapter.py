import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from tensegra import InputError
from tensegra.agents import OracleAgent
from tensegra.envs.gym import GymnasiumAdapter
from tensegra.rollout import Episodes, Split, rollout

IDS = ("tensegra/Program-v0", "tensegra/Probe-v0", "tensegra/Pomdp-v0")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", IDS)
def test_gymnasiums_checker_passes(name):
    check_env(gymnasium.make(name).unwrapped)


@pytest.mark.parametrize("name", IDS)
def test_a_vector_plays_on_past_the_ends_of_episodes(name):
    envs = gymnasium.make_vec(name, 2, vectorization_mode="sync", max_steps=2)
    envs.action_space.seed(0)
    envs.reset(seed=0)
    ends = 0
    for _ in range(6):
        observation, _, terminated, truncated, _ = envs.step(envs.action_space.sample())
        assert envs.observation_space.contains(observation)
        ends += terminated | truncated
    assert (ends >= 2).all()


def padded(part, space):
    full = np.zeros(space.shape, space.dtype)
    full[: part.shape[1]] = part[0].numpy()
    return full


@pytest.mark.parametrize("name", IDS[:2])
def test_the_oracles_actions_earn_what_they_earn_in_our_loop(name):
    env, steps = gymnasium.make(name, split="held_out"), []
    source, episodes = env.unwrapped.source, Episodes.range(1, seed=7, split=Split.HELD_OUT, start=1)
    metrics = rollout(source, OracleAgent(source), episodes, watch=steps.append).metrics
    env.reset(seed=7)
    observation, info = env.reset()
    for step in steps:
        expected = step.observation.features[0].numpy()
        if isinstance(observation, dict):
            assert np.array_equal(observation["features"][observation["present"] == 1], expected)
            parts = {
                n: padded(getattr(step.action, n), env.action_space[n]) for n in ("operation", "operands", "commit")
            }
            action = parts | {"report": np.zeros_like(parts["operation"]), "stop": int(step.action.stop)}
        else:
            assert np.array_equal(observation, expected[0])
            assert info["action_mask"].tolist() == step.observation.available[0, 0].tolist()
            action = int(step.action.operation)
        observation, reward, terminated, truncated, info = env.step(action)
        assert (reward, terminated, truncated) == (step.transition.reward.item(), step is steps[-1], False)
    assert info["success"] == metrics["success"].item() > 0


def test_a_limit_truncates_and_then_a_reset_is_needed():
    env = GymnasiumAdapter("pomdp", max_steps=1)
    env.reset(seed=0)
    assert env.step(0)[2:4] == (False, True)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)


def test_an_episode_can_be_asked_for_by_number():
    env = GymnasiumAdapter("probe")
    first, second = env.reset(seed=3)[0], env.reset()[0]
    assert not np.array_equal(first, second)
    assert np.array_equal(env.reset(seed=3, options={"episode": 1})[0], second)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"capacity": 2}, "raise capacity"),
        ({"capacity": 0}, "capacity must be between"),
        ({"split": "test"}, "unknown split 'test'"),
        ({"operatons": [1, 2]}, "did you mean 'operations'"),
        ({"name": "pomdp"}, "no option 'name'"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises(InputError, match=message):
        gymnasium.make("tensegra/Program-v0", **options).reset(seed=0)


def test_an_action_outside_the_space_is_refused():
    env = GymnasiumAdapter("pomdp")
    env.reset(seed=0)
    with pytest.raises(InputError, match="not in the action space"):
        env.step(3)


@pytest.mark.parametrize(
    ("name", "options"),
    [("Probe", {}), ("Pomdp", {"problem": "tmaze"}), ("Program", {"operations": (1, 4), "capacity": 32})],
)
def test_a_spec_goes_through_json_and_makes_the_same_environment(name, options):
    env = gymnasium.make(f"tensegra/{name}-v0", split="held_out", **options)
    again = gymnasium.make(gymnasium.envs.registration.EnvSpec.from_json(env.spec.to_json()))
    assert data_equivalence(again.reset(seed=3), env.reset(seed=3), exact=True)
    assert again.action_space == env.action_space
    assert gymnasium.spec(f"tensegra/{name}-v0").to_json()
