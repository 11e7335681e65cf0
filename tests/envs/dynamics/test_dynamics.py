import json
from dataclasses import replace
from itertools import combinations

import pytest
import torch

from tensegra.cli import main
from tensegra.envs.dynamics import DynamicsConfig, DynamicsTask, Forecaster, ForecasterConfig
from tensegra.envs.dynamics.simulation import Simulation
from tensegra.envs.dynamics.windows import Forecast
from tensegra.errors import InputError
from tensegra.rollout import Episodes, Split, evaluate

SIGNED = ("excitatory", "inhibitory", "inert")
GRAPHS = ("none", "soft", "hard", "learned", "input", "keys")


def task(**options):
    return DynamicsTask(DynamicsConfig(**options))


def shown(episodes=None, **options):
    return task(**options).examples(episodes or Episodes.range(16)).inputs.graph.dense()


def forecaster(env, **options):
    torch.manual_seed(0)
    return Forecaster(env.spec, ForecasterConfig(**options))


def test_trajectories_follow_the_stated_law():
    runs = Simulation(DynamicsConfig()).run(Episodes.range(128))
    before, after = runs.states[:, :-1], runs.states[:, 1:]
    noise = after - 0.5 * before - 0.5 * torch.tanh(before @ runs.weights.mT)
    assert runs.states.shape == (128, 40, 12)
    assert noise.std().item() == pytest.approx(0.01, rel=0.02)
    assert (noise * before).mean().abs() < 0.02 * noise.std() * before.std()
    assert (runs.weights != 0).sum(-1).float().mean().item() == pytest.approx(3, abs=0.1)
    sums = runs.weights.sum(-1)
    assert sums[sums > 0].mean().item() == pytest.approx(0.8, abs=0.01)
    assert sums.max() < 1
    assert torch.equal(runs.graph.dense()[:, 0], (runs.weights != 0).float())


def test_an_edges_type_is_the_sign_of_its_weight():
    runs = Simulation(DynamicsConfig(mechanisms=SIGNED)).run(Episodes.range(8))
    excitatory, inhibitory, inert = runs.graph.dense().unbind(1)
    assert torch.equal(runs.weights.sign(), excitatory - inhibitory)
    assert inert.any()


@pytest.mark.parametrize("split", Split)
def test_an_episode_depends_on_its_own_index_alone(split):
    options, rows = {"dropped": 0.25, "added": 0.25, "permuted": True, "trajectories": 4}, torch.tensor([5, 2])
    whole, part = (
        task(**options).examples(Episodes.range(6, split=split)),
        task(**options).examples(Episodes(0, split, rows)),
    )
    torch.testing.assert_close(part.inputs.history, whole.inputs.history[rows])
    torch.testing.assert_close(part.targets.value, whole.targets.value[rows])
    assert torch.equal(part.inputs.graph.dense(), whole.inputs.graph.dense()[rows])


def test_training_sets_are_finite_nested_and_apart_from_evaluation():
    def states(split, size, seed=0):
        examples = envs[size].examples(Episodes.range(2000 if split == Split.TRAIN else 200, seed=seed, split=split))
        return {tuple(row) for row in examples.targets.value.tolist()}

    envs = {size: task(system=0, trajectories=size) for size in (2, 4)}
    small, large = states(Split.TRAIN, 2), states(Split.TRAIN, 4)
    assert (len(small), len(large)) == (2 * 36, 4 * 36)
    assert small < large
    assert not large & (states(Split.SELECTION, 4) | states(Split.HELD_OUT, 4) | states(Split.TRAIN, 4, seed=1))


def test_a_fixed_system_and_its_corruption_outlast_the_seed_and_the_split():
    training = shown(Episodes.range(3, seed=1, split=Split.TRAIN), system=7, dropped=0.5)
    assert (shown(Episodes.range(3, seed=2), system=7, dropped=0.5) == training[0]).all()
    assert not torch.equal(shown(system=8)[0], shown(system=7)[0])
    assert not torch.equal(*shown()[:2])


def test_corruption_changes_the_stated_share_of_the_graph_and_none_of_the_data():
    true, light, heavy, added = shown(), shown(dropped=0.1), shown(dropped=0.5), shown(added=0.25)
    count = true.sum((1, 2, 3))
    assert ((heavy <= light) & (light <= true) & (true <= added) & (added <= 1)).all()
    assert torch.equal((true - heavy).sum((1, 2, 3)), (count / 2).round())
    assert torch.equal((added - true).sum((1, 2, 3)), (count / 4).round())
    permuted = shown(permuted=True)
    assert torch.equal(permuted.sum(-1).sort().values, true.sum(-1).sort().values)
    assert (permuted * true).sum() < 0.4 * true.sum()
    clean, corrupt = (env.examples(Episodes.range(4)) for env in (task(), task(dropped=0.5, added=1, permuted=True)))
    assert torch.equal(clean.inputs.history, corrupt.inputs.history)


def test_the_error_is_the_floor_plus_the_excess_and_zero_scores_one():
    env = task()
    targets = env.examples(Episodes.range(512)).targets
    zero = {name: score.mean().item() for name, score in env.scores(Forecast(0 * targets.value), targets).items()}
    assert zero["mse"] == pytest.approx(1, abs=0.06)
    assert zero["mse"] == pytest.approx(zero["noise_floor"] + zero["excess"], abs=0.04)
    assert (targets.value - targets.expected).std().item() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("graph", GRAPHS)
def test_a_forecast_ignores_the_targets_and_uses_the_graph_as_declared(graph):
    env = task(mechanisms=SIGNED)
    examples, agent = env.examples(Episodes.range(4)), forecaster(env, graph=graph)
    if graph == "learned":
        agent.attention.strength.data.normal_()
    window, before = examples.inputs, agent.predict(examples.inputs).value
    assert not torch.isin(examples.targets.value, window.history).any()
    for target in vars(examples.targets).values():
        target.normal_()
    assert torch.equal(agent.predict(window).value, before)
    retyped = replace(window, graph=replace(window.graph, relation=(window.graph.relation + 1) % 3))
    assert torch.equal(agent.predict(retyped).value, before) == (graph == "none")
    untyped = forecaster(env, graph=graph, typed=False)
    assert torch.equal(untyped.predict(retyped).value, untyped.predict(window).value)


def test_under_the_hard_mask_a_node_hears_only_those_that_drive_it():
    env = task()
    window, agent = env.examples(Episodes.range(1)).inputs, forecaster(env, graph="hard")
    slopes = torch.autograd.functional.jacobian(
        lambda x: agent.predict(replace(window, history=x)).value, window.history
    )
    assert torch.equal(slopes[0, :, 0].abs().sum(-1) > 0, window.graph.dense()[0, 0] + torch.eye(12) > 0)


def test_arms_of_one_seed_start_alike_in_all_that_they_share():
    arms = [forecaster(task(), graph=graph, identities=known) for graph in GRAPHS for known in (False, True)]
    for one, other in combinations([arm.state_dict() for arm in arms], 2):
        assert len(one.keys() & other.keys()) >= 12
        assert all(torch.equal(one[name], other[name]) for name in one.keys() & other.keys())


def test_a_learned_bias_beats_any_forecast_from_a_nodes_own_past(tmp_path):
    line = "train env=dynamics agent=forecaster agent.graph=learned trainer.steps=50 trainer.select_every=50 episodes=2"
    assert main([*line.split(), f"out={tmp_path}"]) == 0
    assert json.loads((tmp_path / "summary.json").read_text())["metrics"]["strength/excitatory"]["mean"] > 0.3
    env, episodes = task(), Episodes.range(256)
    examples = env.examples(episodes)
    past, expected = examples.inputs.history.flatten(0, 1), examples.targets.expected.reshape(-1, 1)
    fitted = Forecast((past @ torch.linalg.lstsq(past, expected).solution).view(256, 12))
    alone = env.scores(fitted, examples.targets)["excess"].mean()
    assert evaluate(env, Forecaster.from_pretrained(tmp_path), episodes)["excess"].mean() < alone / 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nodes": 5000}, "nodes must be between 2 and 1,024"),
        ({"trajectories": 10**9}, "trajectories must be between"),
        ({"mechanisms": ()}, "one or more of excitatory"),
        ({"edges": "edges.csv"}, "give both"),
        ({"edges": "edges.csv", "series": "series.csv", "nodes": 5}, "nodes applies only to a simulation"),
        ({"shares": (0.5, 0.5)}, "leave room for training"),
    ],
)
def test_impossible_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        DynamicsConfig(**options)


def test_a_fixed_bias_never_leaves_a_relation_unread():
    with pytest.raises(InputError, match="a head for each of the 3 relations"):
        forecaster(task(mechanisms=SIGNED), heads=2)
