import itertools
import math

import pytest
import torch
from torch.testing import assert_close

from tensegra.errors import InputError
from tensegra.inference import GenerativeModel, decide, filter_sequence, infer, predict, variational_free_energy


@pytest.mark.parametrize("rows", [None, 4])
def test_predict_matches_the_textbook(structure, rows, make_model, make_belief, textbook):
    model = make_model(**structure, rows=rows)
    belief, action = make_belief(model, 4), torch.randint(model.actions, (4,))
    for row, prior in enumerate(predict(model, belief, action, mixing=0.25)):
        plain = textbook(model, row).predict(belief[row].split(model.states), action[row])
        assert_close(prior, torch.cat([0.75 * q + 0.25 / len(q) for q in plain]))


@pytest.mark.parametrize("rows", [None, 5])
def test_one_factor_follows_bayes_rule_and_free_energy_is_the_surprise(rows, make_model, make_belief, textbook):
    model = make_model([3], [2, 4], [3], rows=rows, action_dependent=True)
    prior, seen, action = make_belief(model, 5), torch.randint(2, (5, 2)), torch.randint(3, (5,))
    posterior = infer(model, prior, seen, action)
    energy = variational_free_energy(model, posterior, prior, seen, action)
    for row in range(5):
        joint = prior[row] * math.prod(textbook(model, row).likelihood(m, action[row])[seen[row, m]] for m in (0, 1))
        assert_close(posterior[row], joint / joint.sum())
        assert_close(energy[row], -joint.sum().log())
    assert (variational_free_energy(model, make_belief(model, 5), prior, seen, action) > energy).all()


def test_mean_field_free_energy_is_a_bound_and_a_local_minimum(make_model, make_belief):
    model = make_model([2, 3], [4], [1, 1])
    prior = make_belief(model, 1)
    posterior = infer(model, prior, [2], iterations=100)
    energy = variational_free_energy(model, posterior, prior, [2])
    assert energy > -(prior[0, :2] @ model.A[0][2] @ prior[0, 2:]).log()
    nearby = 0.99 * posterior + 0.01 * make_belief(model, 50)
    assert (variational_free_energy(model, nearby, prior.expand(50, -1), 2) > energy).all()


@pytest.mark.parametrize("rows", [None, 4])
def test_a_one_hot_distribution_is_the_same_as_an_index(structure, rows, make_model, make_belief):
    model = make_model(**structure, rows=rows)
    prior, action = make_belief(model, 4), torch.randint(model.actions, (4,))
    hard = [torch.randint(size, (4,)) for size in model.observations]
    soft = torch.cat([torch.eye(size)[seen] for size, seen in zip(model.observations, hard, strict=True)], -1)
    assert_close(infer(model, prior, soft, action), infer(model, prior, hard if len(hard) > 1 else hard[0], action))


def test_a_soft_observation_weighs_the_log_likelihood(make_model, make_belief):
    model = make_model([3], [4], [2])
    prior, seen = make_belief(model, 2), torch.rand(2, 4, dtype=torch.float64).softmax(-1)
    assert_close(infer(model, prior, seen), (seen @ model.A[0].log() + prior.log()).softmax(-1))


@pytest.mark.parametrize("rows", [None, 2])
def test_any_batch_axes_work_like_one(rows, make_model, make_belief):
    model = make_model([3], [4], [2], rows=rows)
    belief, action, seen = make_belief(model, 2, 5), torch.randint(2, (2, 5)), torch.randint(4, (2, 5))
    whole = decide(model, belief, action, seen, 2)
    for column in range(5):
        part = decide(model, belief[:, column], action[:, column], seen[:, column], 2)
        assert_close(vars(part), {name: value[:, column] for name, value in vars(whole).items()})


@pytest.mark.parametrize("batch", [1, 3])
def test_an_impossible_observation_gives_a_belief_and_finite_free_energy(batch):
    model = GenerativeModel([[1, 0], [0, 1], [0, 0]], torch.eye(2).unsqueeze(-1))
    prior = torch.tensor([[1.0, 0.0]] * batch)
    for seen, expected in ((1, [0.5, 0.5]), (2, [1.0, 0.0])):
        posterior = infer(model, prior, seen)
        assert posterior[0].tolist() == pytest.approx(expected)
        assert_close(decide(model, prior, 0, seen).belief, posterior)
        assert 30 < variational_free_energy(model, posterior, prior, seen)[0] < 40


@pytest.mark.parametrize("action_first", [False, True])
def test_free_energies_of_a_sequence_sum_to_its_surprise(action_first, make_model):
    model = make_model([2], [3], [2])
    (A,), (B,), (D,) = model.A, model.B, model.D
    seen, actions = [2, 0, 1], [1, 0, 1] if action_first else [0, 1]
    chance = sum(
        D[path[0]]
        * math.prod(B[t, s, u] for s, t, u in zip(path, path[1:], actions, strict=False))
        * math.prod(A[o, s] for o, s in zip(seen, path[-3:], strict=True))
        for path in itertools.product(range(2), repeat=len(actions) + 1)
    )
    assert_close(filter_sequence(model, [seen], [actions]).free_energy.sum(), -chance.log())


def test_a_sequence_may_list_its_modalities(make_model):
    model = make_model([2], [3, 2], [2])
    seen, actions = torch.randint(2, (4, 3, 2)), torch.randint(2, (4, 2))
    listed = filter_sequence(model, [seen[..., 0], torch.eye(2)[seen[..., 1]]], actions)
    assert_close(listed.belief, filter_sequence(model, seen, actions).belief)
    with pytest.raises(InputError, match=r"expected \[4, 2\] or \[4, 3\]"):
        filter_sequence(model, seen, actions[:, :1])


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize(
    ("belief", "action", "seen", "message"),
    [
        ([0.5, 0.5], 0, 2, "observation 2 is out of range: expected 0 to 1"),
        ([0.5, 0.5], 0, -1, "observation -1 is out of range"),
        ([0.5, 0.5], 3, 0, "action 3 is out of range"),
        ([0.5, 0.5], 1.0, 0, "action must be of integers"),
        ([0.5, 0.5], 0, True, "observation must be of integers"),
        ([0.5, 0.5], 0, [0, 1], "observation has shape"),
        ([0.5, 0.5], 0, [0.5, 0.6], "observation is not normalised"),
        ([0.5, 0.6], 0, 0, "belief is not normalised"),
        ([1.5, -0.5], 0, 0, "belief has a negative entry"),
        ([0.5, math.nan], 0, 0, "belief contains NaN"),
        ([1.0], 0, 0, r"expected \[batch, 2\]"),
    ],
)
def test_bad_arguments_are_refused_by_name(tiger, batch, belief, action, seen, message):
    with pytest.raises(InputError, match=message):
        decide(tiger, *(torch.tensor([value] * batch) for value in (belief, action, seen)))


def test_an_action_dependent_likelihood_needs_the_action(tiger):
    with pytest.raises(InputError, match="pass action"):
        infer(tiger, [0.5, 0.5], 0)


def test_the_batch_must_match_the_rows(make_model, make_belief):
    model = make_model([3], [4], [2], rows=2)
    with pytest.raises(InputError, match="expected 2 rows"):
        predict(model, make_belief(model, 3), 0)
