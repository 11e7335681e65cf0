from importlib.resources import files

import pytest
import torch

from tensegra import InputError
from tensegra.agents import RandomAgent
from tensegra.agents.active_inference import ActiveInferenceConfig, active_inference
from tensegra.analysis.headroom import measure_headroom
from tensegra.batches import take
from tensegra.envs.pomdp import PomdpConfig, PomdpEnv, public_model
from tensegra.rollout import Action, Episodes, evaluate

WEATHER = """discount: {discount}
states: sun cloud rain
actions: stay go
observations: bright dull
start: 0.2 0 0.8
T: stay  0.7 0.3 0  0.2 0.5 0.3  0 0.4 0.6
T: go reset
O: stay  1 0  0.5 0.5  0.1 0.9
O: go uniform
R: * : * : sun : * 1
R: stay : rain : * : dull -2
"""


def weather(tmp_path, discount=0.8, **options):
    (tmp_path / "weather.pomdp").write_text(WEATHER.format(discount=discount))
    return PomdpEnv(PomdpConfig(file=str(tmp_path / "weather.pomdp"), **options))


def doing(operations):
    column = torch.as_tensor(operations)[:, None]
    return Action(column, column.new_zeros(len(column), 1, 0), torch.ones_like(column, dtype=torch.bool))


def test_a_step_follows_the_tables(tmp_path):
    env, count = weather(tmp_path), 40_000
    before = env.reset(Episodes.range(count))
    step = env.step(before, doing([0] * count))
    seen = torch.bincount((before.hidden * 3 + step.state.hidden) * 2 + step.state.outcome, minlength=18) / count
    problem = env.problem
    expected = torch.einsum("s,sn,no->sno", problem.start, problem.transitions[0], problem.likelihood[0]).flatten()
    torch.testing.assert_close(seen, expected.float(), atol=0.008, rtol=0)
    assert not seen[expected == 0].any()
    soaked = (before.hidden == 2) & (step.state.outcome == 1)
    assert torch.equal(step.reward, torch.where(soaked, -2.0, (step.state.hidden == 0).float()))


def test_random_play_earns_what_the_linear_system_says(tmp_path):
    env = weather(tmp_path)
    moves, pay = env.problem.transitions.mean(0), env.problem.model().R.mean(1)
    exact = env.problem.start @ torch.linalg.solve(torch.eye(3) - 0.8 * moves, pay)
    returns = evaluate(env, RandomAgent(env), Episodes.range(8000))["discounted_return"]
    assert abs(returns.mean() - exact) < 4 * returns.std() / len(returns) ** 0.5 < 0.1


def test_features_are_the_last_observation_and_action():
    env = PomdpEnv(PomdpConfig(problem="tmaze"))
    state = env.reset(Episodes.range(2))
    assert not env.observe(state).features.any()
    state = env.step(state, doing([0, 1])).state
    assert env.observe(state).features[:, 0].tolist() == [[1, 0, 0, 0, 1, 0, 0, 0], [0, 1, 0, 0, 0, 1, 0, 0]]


def test_an_episode_is_the_same_in_any_batch_and_any_branch(tmp_path):
    env, episodes = weather(tmp_path, max_steps=6), Episodes.range(12)
    whole, parts = (evaluate(env, RandomAgent(env), episodes, batch_size=n)["discounted_return"] for n in (12, 5))
    assert torch.equal(whole, parts)
    assert len(whole.unique()) > 6
    state, rows = env.reset(episodes), torch.tensor([7, 7, 2, 11])
    trunk, branch = env.step(state, doing([0] * 12)).state, env.step(take(state, rows), doing([0] * 4)).state
    assert torch.equal(branch.outcome, trunk.outcome[rows])
    assert torch.equal(branch.hidden, trunk.hidden[rows])


@pytest.mark.parametrize(("discount", "steps"), [(0, 1), (0.5, 10), (0.95, 135), (0.999999, 10_000), (1, 100)])
def test_episodes_last_until_the_tail_is_negligible(tmp_path, discount, steps):
    assert weather(tmp_path, discount).max_steps == steps


@pytest.mark.parametrize("discount", [0, 1])
def test_the_extreme_discounts_can_be_planned_for(tmp_path, discount):
    env, episodes = weather(tmp_path, discount, max_steps=3), Episodes.range(512)
    planned, random = (
        evaluate(env, a, episodes)["discounted_return"] for a in (active_inference(env), RandomAgent(env))
    )
    assert planned.mean() > random.mean() + 0.3


def test_active_inference_finds_the_optimum_of_tiger():
    env = PomdpEnv()
    agent, gains = active_inference(env), []
    returns = evaluate(env, agent, Episodes.range(2048), watch=lambda step: gains.append(step.decision.expected_gain))
    assert gains[0][0] == pytest.approx(19.37, abs=0.01)
    assert returns["discounted_return"].mean() == pytest.approx(19.37, abs=2.5)


@pytest.mark.parametrize(
    ("options", "optimal"), [({}, True), ({"depth": 2}, True), ({"leaves": "none", "depth": 2}, False)], ids=str
)
def test_the_maze_is_solved_only_by_plans_that_reach_the_sign_and_back(options, optimal):
    env = PomdpEnv(PomdpConfig(problem="tmaze", max_steps=10))
    returns = evaluate(env, active_inference(env, ActiveInferenceConfig(**options)), Episodes.range(16))
    assert returns["discounted_return"].tolist() == pytest.approx([(0.95**4 + 0.95**9) * optimal] * 16)


@pytest.mark.parametrize(
    ("options", "message"), [({"problem": "lion"}, "choose from tiger, tmaze"), ({"max_steps": 0}, "max_steps")]
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        PomdpConfig(**options)


# Action x pays 1 at once. Action y pays 3 a step, from its third step on.
PATIENCE = """discount: {discount}
states: a b c
actions: x y
observations: o
start: a
T: x : * : a 1
T: y  0 1 0  0 0 1  0 0 1
O: * uniform
R: x : a : * : * 1
R: y : c : * : * 3
"""


def written(tmp_path, text, **options):
    (tmp_path / "problem.pomdp").write_text(text)
    return PomdpEnv(PomdpConfig(file=str(tmp_path / "problem.pomdp"), **options))


@pytest.mark.parametrize("options", [{}, {"depth": 1}, {"depth": 30}, {"leaves": "fully_observed"}], ids=str)
@pytest.mark.parametrize(("discount", "steps", "best"), [(1, 2, 2), (1, 4, 6), (0.95, 2, 1.95)])
def test_a_short_episode_is_planned_to_its_end(tmp_path, discount, steps, best, options):
    env = written(tmp_path, PATIENCE.format(discount=discount), max_steps=steps)
    agent = active_inference(env, ActiveInferenceConfig(**options))
    assert evaluate(env, agent, Episodes.range(1))["discounted_return"].item() == pytest.approx(best)


def test_an_undiscounted_episode_may_outlast_the_longest_plan(tmp_path, monkeypatch):
    monkeypatch.setattr(public_model, "MAX_HORIZON", 5)
    env = written(tmp_path, PATIENCE.format(discount=1), max_steps=12)
    assert evaluate(env, active_inference(env), Episodes.range(1))["utility"].item() == 3 * 10


def test_undiscounted_tiger_earns_the_optimum_of_four_steps(tmp_path):
    text = files("tensegra.envs.pomdp").joinpath("problems/tiger.pomdp").read_text("utf-8")
    env, steps = written(tmp_path, text.replace("0.95", "1"), max_steps=4), []
    evaluate(env, active_inference(env), Episodes.range(8192), watch=steps.append)
    # The reward expected under an exact belief has the same mean as the true one, and far less noise.
    pay = env.problem.model().R.T
    earned = sum((s.decision.memory.belief * pay[s.action.operation[:, 0]]).sum(1).mean() for s in steps)
    assert steps[0].decision.expected_gain[0] == pytest.approx(2.42125, abs=1e-4)
    assert earned == pytest.approx(2.42125, abs=0.2)


def test_there_is_headroom_only_where_observations_help(tmp_path):
    maze = measure_headroom(PomdpEnv(PomdpConfig(problem="tmaze", max_steps=10)), Episodes.range(100))
    assert (maze.verdict, maze.metrics["utility/selector"].mean) == ("go", 2)
    env = written(tmp_path, PATIENCE.format(discount=1), max_steps=5)
    blind = measure_headroom(env, Episodes.range(50))
    assert (blind.verdict, blind.best_simple, blind.metrics["headroom"].mean) == ("stop", "always_y", 0)
    assert env.baselines().success_reward == 9
