import copy
import csv
import io
import itertools
import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tensegra.errors import InputError
from tensegra.inference import (
    AgentConfig,
    AgentRuntime,
    EpisodeMetrics,
    GenerativeModel,
    RunMetrics,
    free_energy,
    kl_divergence,
    run_n_steps,
    run_until_convergence,
)

STAY, SWAP = [[[1], [0]], [[0], [1]]], [[[0], [1]], [[1], [0]]]
# Action 0 stays and action 1 swaps.
MATRICES = {"A": [[0.9, 0.2], [0.1, 0.8]], "B": [[[1, 0], [0, 1]], [[0, 1], [1, 0]]], "C": [0, 1], "D": [0.5, 0.5]}
NOISY = MATRICES | {"B": (0.6 * np.array(MATRICES["B"]) + 0.2).tolist()}


def runtime(config=None, **changes):
    return AgentRuntime.from_matrices_dict(MATRICES | changes, config)


class Alternating:
    """Shows 0, 1, 0, ..., bare or in Gymnasium's tuples."""

    def __init__(self, length=None):
        self.length = length

    def reset(self):
        self.actions = []
        return (np.int64(0), {}) if self.length else 0

    def step(self, action):
        self.actions.append(action)
        obs = len(self.actions) % 2
        return (obs, 0.0, False, len(self.actions) == self.length, {}) if self.length else obs


@pytest.mark.parametrize("form", [list, np.array, lambda x: torch.tensor(x, dtype=torch.float64)])
def test_steps_follow_bayes_rule_in_plain_numbers(form):
    agent = AgentRuntime(SimpleNamespace(**{name: form(value) for name, value in MATRICES.items()}))
    first, second = agent.step(0), agent.step(np.int64(1))
    assert (first.t, first.obs, first.action, second.t, second.action) == (0, 0, 1, 1, 0)
    assert first.state_dist == pytest.approx([9 / 11, 2 / 11])
    assert second.state_dist == pytest.approx([0.2 / 7.4, 7.2 / 7.4])
    assert [first.free_energy, agent.get_free_energy()] == pytest.approx([-math.log(0.55), -math.log(7.4 / 11)])
    assert json.loads(json.dumps(vars(second))) == vars(second)
    assert tuple(MATRICES.values()) == (agent.A, agent.B, agent.C, agent.D)


def test_a_generative_model_serves_as_matrices(tiger):
    assert AgentRuntime(GenerativeModel(**MATRICES)).step(0).state_dist == pytest.approx([9 / 11, 2 / 11])
    with pytest.raises(InputError, match="no rewards"):
        AgentRuntime(tiger)


def test_free_energy_bounds_the_surprise_and_ignores_preferences():
    A, D = [[0.9, 0.1], [0.1, 0.9]], [0.5, 0.5]
    assert free_energy([0.9, 0.1], 0, A, [5, -5], D) == pytest.approx(math.log(2))
    assert free_energy(D, 0, A, [0, 0], D) == pytest.approx(-math.log(0.3))
    assert kl_divergence([1, 0], D) == pytest.approx(math.log(2))
    assert 10 < kl_divergence(D, [1, 0]) < math.inf
    for call in (lambda: free_energy(D, 2, A, D, D), lambda: kl_divergence(D, [1]), lambda: kl_divergence(D, [1, 1])):
        with pytest.raises(InputError):
            call()


def test_without_evidence_there_is_no_certainty():
    steps = runtime(A=[[0.6, 0.6], [0.4, 0.4]], B=STAY, D=[0.6, 0.4]).run_n_steps(200)
    assert steps[-1].state_dist == pytest.approx([0.6, 0.4])
    assert np.mean([step.obs for step in steps]) == pytest.approx(0.4, abs=0.1)


def test_the_hidden_process_follows_actions_and_the_callers_evidence():
    agent = runtime(AgentConfig(action_selection=lambda belief: 1), A=np.eye(2))
    assert [agent.step(obs).obs for obs in (1, None, None, None)] == [1, 0, 1, 0]


def test_runs_are_seeded_and_reset_repeats_them():
    agent = AgentRuntime(NOISY)
    first = run_n_steps(agent, 20)
    agent.reset()
    assert agent.get_free_energy() == 0
    assert agent.run_n_steps(20) == first != AgentRuntime(NOISY, AgentConfig(seed=1)).run_n_steps(20)


def test_convergence_compares_successive_beliefs():
    steps = run_until_convergence(runtime(B=STAY))
    changes = [kl_divergence(b.state_dist, a.state_dist) for a, b in itertools.pairwise(steps)]
    assert changes[-1] < 1e-4 <= min(changes[:-1])
    assert max(steps[-1].state_dist) > 0.999
    assert len(runtime(B=SWAP).run_until_convergence(7)) == 7


@pytest.mark.parametrize(("selection", "action"), [("preference", 0), ("entropy", 1), ("expected_free_energy", 2)])
def test_each_selection_has_its_own_answer(selection, action):
    # Action 0 ends in doubt among liked states, 1 in a known disliked state, 2 in doubt that an observation resolves.
    A = np.eye(4)[[0, 0, 1, 2, 3]].T
    B = np.array([[0.5, 0.5, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 0, 0.5, 0.5]]).T[:, None].repeat(5, 1)
    agent = runtime(AgentConfig(action_selection=selection), A=A, B=B, C=[1, 0, 0.5, 0.5], D=[0.2] * 5)
    assert agent.step(0).action == action


def test_hooks_replace_the_defaults():
    assert runtime(preference_score=lambda outcome: outcome[0]).step(0).action == 0
    assert runtime(likelihood=lambda state: state[::-1]).step(0).state_dist == pytest.approx([0, 1])
    agent = runtime(transition=lambda state, action: [1, 0] if state[0] > 0.5 else [0, 1])
    assert [agent.step(0), agent.step(1)][1].state_dist == pytest.approx([1, 0])
    with pytest.raises(InputError, match="the result of transition is not normalised"):
        runtime(transition=lambda state, action: [1, 1])


@pytest.mark.parametrize(("length", "steps"), [(None, 6), (3, 4), (50, 6)])
def test_an_episode_runs_in_an_environment(length, steps):
    env = Alternating(length)
    result = runtime(AgentConfig(max_steps=6)).run_episode(env)
    assert [step.obs for step in result.steps] == [0, 1] * (steps // 2)
    assert env.actions == [step.action for step in result.steps[:-1]]
    assert result.obs_counts == [steps / 2] * 2
    assert result.obs_state_counts[1] == pytest.approx(sum(np.array(step.state_dist) for step in result.steps[1::2]))
    assert result.mean_free_energy == pytest.approx(np.mean([step.free_energy for step in result.steps]))
    assert (result.final_posterior, result.final_free_energy) == (
        result.steps[-1].state_dist,
        result.steps[-1].free_energy,
    )


def test_an_observation_counts_against_the_state_that_gave_it():
    agent = runtime(AgentConfig(max_steps=10), A=[[0.6, 0.4], [0.4, 0.6]], B=SWAP, D=[1, 0])
    agent.run_multi_episode(1, update_D=False, learning_rate=1, env=Alternating())
    np.testing.assert_allclose(agent.A, np.eye(2), atol=1e-9)


def test_updates_are_moving_averages():
    agent = runtime()
    np.testing.assert_allclose(agent.update_A_from_counts(1, [[810, 10], [90, 90]]), [[0.9, 0.1], [0.1, 0.9]])
    agent = runtime(B=STAY, D=[1, 0])
    agent.step(1)
    agent.update_A_from_counts(0.5)
    np.testing.assert_allclose(agent.A, [[0.45, 0.2], [0.55, 0.8]])
    agent = runtime()
    agent.step(0)
    agent.update_D_from_posterior(0.1)
    np.testing.assert_allclose(agent.D, [0.45 + 0.9 / 11, 0.45 + 0.2 / 11])


def test_many_episodes_learn_through_overridable_updates_and_leave_the_callers_lists():
    class Stubborn(AgentRuntime):
        def update_D_from_posterior(self, learning_rate):
            self.D = [learning_rate, 1 - learning_rate]

    matrices = copy.deepcopy(NOISY)
    agent = Stubborn(matrices, AgentConfig(max_steps=15))
    result = agent.run_multi_episode(3, learning_rate=0.25)
    assert (matrices, result.D_trajectory, result.learning_rate) == (NOISY, [[0.25, 0.75]] * 3, 0.25)
    assert NOISY["A"] != agent.A
    assert len({tuple(step.obs for step in episode.steps) for episode in result.episodes}) == 3
    assert result.vfe_trajectory == [episode.mean_free_energy for episode in result.episodes]
    assert result.final_vfe_trajectory == [episode.final_free_energy for episode in result.episodes]


def test_a_restored_agent_continues_identically():
    agent = AgentRuntime(NOISY, AgentConfig(max_steps=5, action_selection="expected_free_energy", seed=7))
    agent.run_multi_episode(2, learning_rate=0.3)
    saved = json.loads(json.dumps(agent.serialize(), allow_nan=False))
    in_place = runtime()
    in_place.deserialize(saved)
    futures = [
        (each.run_n_steps(8), each.update_A_from_counts(0.5), each.run_multi_episode(2))
        for each in (agent, AgentRuntime.deserialize(saved), in_place)
    ]
    assert futures[0] == futures[1] == futures[2]


def test_functions_are_restored_from_the_runtime_that_has_them():
    def build():
        return runtime(AgentConfig(action_selection=lambda belief: 1), transition=lambda state, action: [0.3, 0.7])

    agent = build()
    agent.run_n_steps(3)
    saved = json.loads(json.dumps(agent.serialize()))
    assert build().deserialize(saved).run_n_steps(5) == agent.run_n_steps(5)
    with pytest.raises(InputError, match="its own transition, action_selection"):
        AgentRuntime.deserialize(saved)


def test_damaged_saves_are_refused():
    saved = runtime().serialize()
    damaged = [[], saved | {"format": 2}, saved | {"progress": saved["progress"] | {"action": 5}}]
    for key in saved:
        damaged += [saved | {key: None}, saved | {key: "text"}, {k: v for k, v in saved.items() if k != key}]
    for data in damaged:
        with pytest.raises(InputError):
            AgentRuntime.deserialize(data)


def test_mistakes_are_refused_and_change_nothing():
    agent = runtime(AgentConfig(action_selection=lambda belief: 2))
    before = agent.serialize()
    for call, message in [
        (lambda: agent.step(2), "observation must be a whole number in the range 0 to 1"),
        (lambda: agent.step(-1), "observation must be"),
        (lambda: agent.step(0.5), "observation must be"),
        (lambda: agent.step(0), "the result of action_selection"),
        (lambda: agent.run_n_steps(-1), "n must be"),
        (lambda: agent.run_multi_episode(1, learning_rate=2), "learning_rate must be"),
        (lambda: agent.update_A_from_counts(1, [[1, 2]]), r"expected \[2, 2\]"),
        (lambda: agent.run_episode(object()), "env must have"),
        (lambda: runtime(A=[[1, 0], [0]]), "A is ragged"),
        (lambda: runtime(A=np.full((3, 2, 2), 0.5)), "one factor and one modality"),
        (lambda: runtime(D=None), "lack D"),
        (lambda: AgentRuntime(MATRICES, {"seed": 1}), "must be an AgentConfig"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    assert agent.serialize() == before


def test_metrics_summarise_and_plot():
    choices = iter([0, 0, 0, 1])
    result = runtime(AgentConfig(4, action_selection=lambda belief: next(choices))).run_multi_episode(
        1, env=Alternating()
    )
    (metrics,) = result.episodes_metrics()
    assert (metrics.episode_id, metrics.n_steps, metrics.n_unique_obs) == (0, 4, 2)
    assert metrics.action_entropy == pytest.approx(math.log(4) - 0.75 * math.log(3))

    run = RunMetrics([EpisodeMetrics(0, 4, 1.0, 0.5, 2, 0.0), EpisodeMetrics(1, 4, 3.0, 0.25, 2, 0.0)], total_steps=8)
    assert run.summary_statistics() == {"mean": 2, "std": 1, "min": 1, "max": 3}
    csv.DictWriter(text := io.StringIO(), list(vars(metrics))).writerow(run.episodes[1].to_csv_row())
    assert text.getvalue() == "1,4,3.0,0.25,2,0.0\r\n"
    assert [list(line.get_ydata()) for line in run.plot_free_energy().axes[0].lines] == [[1, 3], [0.5, 0.25]]


def test_learning_keeps_a_likelihood_that_is_already_true():
    true = [[0.9, 0.1], [0.1, 0.9]]
    agent = runtime(AgentConfig(max_steps=20), A=true, B=STAY)
    agent.run_multi_episode(40, update_D=False, learning_rate=0.1)
    np.testing.assert_allclose(agent.A, true, atol=0.06)


def test_a_column_moves_by_its_evidence():
    assert runtime().update_A_from_counts(1, [[810, 10], [90, 90]]) == [[0.9, 0.1], [0.1, 0.9]]
    assert runtime().update_A_from_counts(1, [[3, 1], [1, 0]]) == [[0.75, 1], [0.25, 0]]
    np.testing.assert_allclose(runtime().update_A_from_counts(1, [[5, 1e-6], [0, 0]]), [[1, 0.2], [0, 0.8]], atol=1e-5)
    # Each old column stands for nine visits, as many as the first has.
    np.testing.assert_allclose(runtime().update_A_from_counts(0.5, [[9, 1], [0, 0]])[0], [0.95, (9 * 0.2 + 1) / 10])


@pytest.mark.parametrize("form", [np.array, torch.tensor])
def test_an_observation_may_be_the_only_entry_of_an_array(form):
    assert runtime().step(form([1])) == runtime().step(1)
    with pytest.raises(InputError, match="observation must be a whole number"):
        runtime().step(form([1, 0]))
