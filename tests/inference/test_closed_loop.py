import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tensegra.errors import InputError
from tensegra.inference import (
    GenerativeModel,
    LeafValues,
    Objective,
    best_action,
    closed_loop,
    closed_loop_free_energy,
    expected_free_energy,
    finite_horizon_values,
    fully_observed_values,
    infer,
    point_based,
    point_based_values,
    predict,
)

RETURN = Objective(discount=0.95, beta=0)


def value(model, leaves, objective=RETURN):
    return -closed_loop_free_energy(model, model.initial_belief(1), 0, objective, leaves).min().item()


@pytest.mark.parametrize("rows", [None, 2])
@pytest.mark.parametrize(("depth", "with_leaves"), [(0, True), (1, True), (2, False)])
def test_scores_match_expectimax(structure, rows, depth, with_leaves, make_model, make_belief, textbook):
    model = make_model(**structure, rows=rows)
    belief = make_belief(model, 2)
    plans = tuple(torch.randn(u + 1, model.R[..., 0].numel() // (rows or 1)).double() for u in range(model.actions))
    scores = closed_loop_free_energy(
        model, belief, depth, Objective(0.9, 0.5), LeafValues(plans) if with_leaves else None
    )
    for row, q in enumerate(belief):
        plain = textbook(model, row).closed_loop(q.split(model.states), depth, 0.9, 0.5, plans if with_leaves else None)
        assert_close(scores[row], plain)


@pytest.mark.parametrize("rows", [None, 6])
@pytest.mark.parametrize("piece", [2**21, 200])
@pytest.mark.parametrize("with_leaves", [False, True])
def test_sparse_models_with_masks_match_expectimax(rows, piece, with_leaves, monkeypatch, make_model, textbook):
    monkeypatch.setattr(closed_loop, "PIECE_ENTRIES", piece)
    model = make_model([5], [3], [3], rows=rows, one_hot=True, action_dependent=True)
    model = model.replace(available=torch.rand(model.R.shape) < 0.75)
    belief = torch.eye(5).double()[torch.randint(5, (6, 2))].mean(1)
    plans = tuple(torch.randn(3, 2, 5).double()) if with_leaves else None
    scores = closed_loop_free_energy(model, belief, 3, Objective(0.9, 0.5), plans and LeafValues(plans))
    assert 0 < scores.isinf().sum() < scores.numel()
    assert_close(
        scores, torch.stack([textbook(model, r).closed_loop([q], 3, 0.9, 0.5, plans) for r, q in enumerate(belief)])
    )


def test_an_episode_with_no_action_left_is_worth_nothing_more():
    ending = GenerativeModel([[1, 1]], [[[0], [0]], [[1], [1]]], R=[[3], [100]], available=[[True], [False]])
    assert closed_loop_free_energy(ending, [[1, 0], [0, 1]], 4).tolist() == [[-3], [float("inf")]]
    assert closed_loop_free_energy(ending, [[0, 1]], 4).tolist() == [[float("inf")]]
    assert value(ending.replace(D=[1, 0]), fully_observed_values(ending, RETURN)) == 3


def test_looking_at_observations_makes_listening_pay(tiger):
    objective = Objective(beta=0)
    assert expected_free_energy(tiger, [[0.5, 0.5]], 3, objective).min() == pytest.approx(3)
    # Listen twice, then open a door if the two agree, or else listen again.
    expected = 2 - (0.85**2 * 10 - 0.15**2 * 100 - 2 * 0.85 * 0.15)
    assert closed_loop_free_energy(tiger, [[0.5, 0.5]], 3, objective).min() == pytest.approx(expected, abs=1e-5)


def test_costs_can_differ_by_row_under_one_model(tiger):
    cost, belief = torch.rand(3, 3), torch.tensor([[0.5, 0.5], [0.9, 0.1], [0.0, 1.0]])
    objective = Objective(0.9, 0, cost)
    scores = closed_loop_free_energy(tiger, belief, 2, objective, fully_observed_values(tiger, objective))
    for row in range(3):
        charged, free = tiger.replace(R=tiger.R - cost[row]), Objective(0.9, 0)
        assert_close(
            scores[row], closed_loop_free_energy(charged, belief[row], 2, free, fully_observed_values(charged, free))
        )


@pytest.mark.parametrize("rows", [None, 3])
def test_fully_observed_values_match_value_iteration(structure, rows, make_model, textbook):
    model = make_model(**structure, rows=rows)
    model = model.replace(available=torch.rand(model.R.shape) < 0.8)
    plain = textbook(model, 2)
    arrays = [plain.joint_arrays(action) for action in range(model.actions)]
    B = torch.stack([B for B, _, _ in arrays])
    payoff = torch.stack([R + sum(C @ A @ B for A, C in zip(As, plain.C, strict=True)) for B, As, R in arrays])
    returns, forbidden = [payoff], ~plain.available.reshape(-1, model.actions).T
    for _ in range(100):
        returns.append(payoff + 0.8 * returns[-1].masked_fill(forbidden, -torch.inf).amax(0).nan_to_num(neginf=0) @ B)
    for horizon, expected in ((3, returns[2]), (None, returns[-1])):
        found = torch.cat(fully_observed_values(model, Objective(0.8), horizon).vectors, -2)
        assert_close(found[2] if rows else found, expected)


def test_point_based_values_reach_tigers_optimum_and_are_seeded(tiger):
    state = torch.get_rng_state()
    leaves = point_based_values(tiger, RETURN, seed=3)
    assert value(tiger, leaves) == pytest.approx(19.371, abs=2e-3)
    assert_close(leaves.vectors, point_based_values(tiger, RETURN, seed=3).vectors, rtol=0, atol=0)
    assert torch.equal(state, torch.get_rng_state())


def test_an_agent_on_point_based_leaves_earns_tigers_optimum(tiger):
    leaves, belief = point_based_values(tiger, RETURN), tiger.initial_belief(2048)
    state, total = torch.randint(2, (2048,)), 0
    for time in range(110):
        action = best_action(tiger, closed_loop_free_energy(tiger, belief, 1, RETURN, leaves))
        # The reward expected under an exact belief has the same mean as the true one, and far less noise.
        total += 0.95**time * (belief * tiger.R.T[action]).sum(-1).mean()
        state = torch.bernoulli(tiger.B[0][1, state, action]).long()
        seen = torch.bernoulli(tiger.A[0][1, state, action]).long()
        belief = infer(tiger, predict(tiger, belief, action), seen, action)
    assert total == pytest.approx(19.37, rel=0.03)


def test_point_based_values_find_a_long_detour_for_information():
    # In a corridor, a sign at the left end tells which of two doors at the right end pays. The agent starts between.
    cells, start = 14, 7
    move = torch.zeros(cells, cells, 4)
    for cell in range(cells):
        move[max(cell - 1, 0), cell, 0] = move[min(cell + 1, cells - 1), cell, 1] = 1
        move[cell, cell, 2:] = 1
    move = torch.nn.functional.pad(move, (0, 0, 0, 1, 0, 1))
    move[-1, -1], move[-2, -2, 2:], move[-1, -2, 2:] = 1, 0, 1
    A, R = torch.full((2, cells + 1, 2), 0.5), torch.zeros(cells + 1, 2, 4)
    A[:, 0], R[-2, :, 2:] = torch.eye(2), 2 * torch.eye(2) - 1
    B, D = [move, torch.eye(2).unsqueeze(-1)], [torch.eye(cells + 1)[start], torch.full((2,), 0.5)]
    model = GenerativeModel(A, B, D=D, R=R)
    assert value(model, point_based_values(model, RETURN)) == pytest.approx(0.95 ** (start + cells - 1), rel=1e-4)


def test_point_based_values_lie_just_under_a_deep_search(make_model):
    model, objective = make_model([4], [2], [2]), Objective(0.5, 0, cost=[0.3, 0.0])
    ceiling = -closed_loop_free_energy(model, model.D[0], 8, objective, fully_observed_values(model, objective)).min()
    assert ceiling - 0.01 < value(model, point_based_values(model, objective, points=64), objective) <= ceiling + 1e-9


def test_what_cannot_be_planned_is_refused(tiger, make_model):
    half, rows = torch.tensor([[0.5, 0.5]]), make_model([2], [2], [3], rows=2)
    wide = make_model([10] * 5, [2], [1] * 5, reward=False, A_dependencies=[[0]])
    for call, message in [
        (lambda: closed_loop_free_energy(tiger, half, 15), "depth 15 is too large for memory"),
        (lambda: closed_loop_free_energy(tiger, half.repeat(4096, 1).requires_grad_(), 9), "with gradients"),
        (lambda: closed_loop_free_energy(wide, wide.initial_belief(1), 1), "100,000 joint states"),
        (lambda: closed_loop_free_energy(tiger, half, 0), "pass leaves"),
        (lambda: closed_loop_free_energy(tiger, half, 1, RETURN, LeafValues((half,))), "for each of 3 actions"),
        (lambda: fully_observed_values(tiger, Objective()), "discount below 1"),
        (lambda: point_based_values(tiger, Objective()), "discount below 1"),
        (lambda: finite_horizon_values(tiger, Objective(), 501), "horizon must be a whole number in the range 1 to"),
        (lambda: point_based_values(rows, RETURN), "one model"),
        (lambda: point_based_values(tiger, RETURN, points=10**6), "too large for memory"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.filterwarnings("error")
def test_point_based_values_converge_at_a_high_discount(tiger):
    # Value iteration over the only beliefs that Tiger has: one for each surplus of growls on the left.
    belief, exact = 1 / (1 + (0.15 / 0.85) ** np.arange(-8, 9)), np.zeros(17)
    left, opening = 0.15 + 0.7 * belief, np.maximum(110 * belief - 100, 10 - 110 * belief)
    up, down = np.minimum(np.arange(17) + 1, 16), np.maximum(np.arange(17) - 1, 0)
    for _ in range(12_000):
        exact = np.maximum(-1 + 0.999 * (left * exact[up] + (1 - left) * exact[down]), opening + 0.999 * exact[8])
    objective = Objective(0.999, 0)
    assert value(tiger, point_based_values(tiger, objective), objective) == pytest.approx(exact[8], rel=1e-3)


def test_point_based_values_warn_when_they_stop_short(tiger, monkeypatch):
    monkeypatch.setattr(point_based, "MAX_SWEEPS", 20)
    with pytest.warns(RuntimeWarning, match=r"not converged at discount 0\.999"):
        point_based_values(tiger, Objective(0.999, 0), points=16)


@pytest.mark.parametrize("discount", [1.0, 0.7])
def test_finite_horizon_values_match_a_full_search_for_each_number_of_steps_left(discount, tiger, make_model):
    for model, cost in ((tiger, None), (make_model([3], [2], [2]), [0.3, 0.0])):
        objective = Objective(discount, 0, cost)
        found = [value(model, leaves, objective) for leaves in finite_horizon_values(model, objective, 5, points=64)]
        exact = [-closed_loop_free_energy(model, model.D[0], steps, objective).min().item() for steps in range(1, 6)]
        assert found == pytest.approx(exact, abs=1e-3)
