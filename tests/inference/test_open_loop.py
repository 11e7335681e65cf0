import itertools
import math

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close

from tensegra.errors import InputError
from tensegra.inference import (
    GenerativeModel,
    Objective,
    action_log_probabilities,
    best_action,
    decide,
    expected_free_energy,
    infer,
    predict,
    unrolled,
)


def by_enumeration(textbook, model, belief, horizon, cost, **options):
    policies = list(itertools.product(range(model.actions), repeat=horizon))
    rows = []
    for row, (q, charge) in enumerate(zip(belief, cost.expand(len(belief), -1), strict=True)):
        plain = textbook(model, row)
        rows.append(torch.stack([plain.open_loop(q.split(model.states), p, cost=charge, **options) for p in policies]))
    return torch.stack(rows)


@pytest.mark.parametrize(
    ("rows", "cost_rows", "beta"), [(None, (), 0.7), (None, (2,), 0.7), (2, (), 0.0), (2, (2,), 2)]
)
def test_scores_match_enumeration(structure, rows, cost_rows, beta, make_model, make_belief, textbook):
    model = make_model(**structure, rows=rows)
    belief, cost, penalty = make_belief(model, 2), torch.rand(*cost_rows, model.actions), torch.rand(model.actions)
    scores = expected_free_energy(model, belief, 3, Objective(0.9, beta, cost, penalty))
    assert_close(scores, by_enumeration(textbook, model, belief, 3, (cost + penalty).double(), discount=0.9, beta=beta))


@pytest.mark.parametrize("action_dependent", [False, True])
@pytest.mark.parametrize(("batch", "rows"), [(1, None), (1, 1), (37, None), (5, 5)])
@pytest.mark.parametrize(("policies", "cache"), [(8, 2**16), (4, 50), (2, 2**16), (0, 50), (0, 2**16)])
def test_every_fast_path_takes_the_same_step(
    policies, cache, batch, rows, action_dependent, monkeypatch, make_model, make_belief, textbook
):
    monkeypatch.setattr(unrolled, "MAX_POLICIES", policies)
    monkeypatch.setattr("tensegra.inference.objective.CACHE_ENTRIES", cache)
    monkeypatch.setattr(unrolled, "CACHE_ENTRIES", cache)
    model = make_model([3], [4], [2], rows=rows, action_dependent=action_dependent)
    belief, cost = make_belief(model, batch), torch.rand(2, dtype=torch.float64)
    assert (unrolled.unrolled(model, 3, Objective()) is not None) == (policies > 0 and rows is None)
    action, seen = torch.randint(2, (batch,)), torch.randint(4, (batch,))
    first, decision = (decide(model, belief, action, seen, 3, Objective(0.8, 0.5, cost), 0.25) for _ in range(2))
    assert_close(vars(first), vars(decision))
    posterior = infer(model, predict(model, belief, action, 0.25), seen, action)
    assert_close(decision.belief, posterior)
    some = slice(None) if batch <= 5 else [0, 17, 36]
    scores = by_enumeration(textbook, model, posterior[some], 3, cost, discount=0.8, beta=0.5)
    assert_close(decision.expected_free_energy[some], scores)
    assert_close(expected_free_energy(model, posterior, 3, Objective(0.8, 0.5, cost))[some], scores)
    assert_close(decision.action[some], scores.argmin(-1) // 4)


def test_a_kept_tree_is_not_used_for_another_objective(make_model, make_belief):
    model = make_model([3], [4], [2])
    belief = make_belief(model, 1)
    for objective in (Objective(), Objective(0.5), Objective(0.5, 0), Objective(0.5, 0, [1, 2]), Objective()):
        fresh = expected_free_energy(model.replace(), belief, 2, objective)
        for _ in range(2):
            assert_close(expected_free_energy(model, belief, 2, objective), fresh)


def test_a_tree_is_unrolled_once(make_model):
    model = make_model([3], [4], [2])
    tree = unrolled.unrolled(model, 2, Objective())
    assert tree is not None
    assert unrolled.unrolled(model, 2, Objective(cost=[1, 2])) is tree


@pytest.mark.parametrize("batch", [1, 4])
def test_the_tree_equals_the_general_path_on_impossible_observations_and_costs_by_row(batch):
    B = torch.stack([torch.eye(3).roll(shift, 0) for shift in range(3)], -1)
    model = GenerativeModel(torch.eye(3), B, [0.0, 1, 3], R=torch.randn(3, 3))
    belief, objective = torch.eye(3)[torch.arange(batch) % 3], Objective(0.9, 2.0, torch.rand(batch, 3))
    for action, seen in itertools.product([1, torch.arange(batch) % 3], [0, torch.ones(batch, dtype=torch.long)]):
        fast = decide(model, belief, action, seen, 4, objective)
        general = decide(model, belief.clone().requires_grad_(), action, seen, 4, objective)
        assert general.belief.requires_grad
        assert_close(vars(fast), vars(general), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(
    ("last", "action", "seen", "message"),
    [
        ([0.5, 0.6], 0, 0, "not normalised"),
        ([1.5, -0.5], 0, 0, "negative"),
        ([math.nan, 0.5], 0, 0, "NaN"),
        ([0.5, 0.5], -1, 0, "action -1 is out of range"),
        ([0.5, 0.5], 0, 2, "observation 2 is out of range"),
    ],
)
def test_the_tree_leaves_mistakes_to_be_named(batch, last, action, seen, message):
    model = GenerativeModel(torch.eye(2), torch.eye(2)[..., None].expand(2, 2, 2))
    belief = torch.tensor([[0.5, 0.5]] * (batch - 1) + [last])
    with pytest.raises(InputError, match=message):
        decide(model, belief, *(torch.tensor([0] * (batch - 1) + [index]) for index in (action, seen)))


def test_plans_work_under_function_transforms(make_model, make_belief):
    model = make_model([3], [4], [2]).replace(validate=False)
    beliefs = make_belief(model, 6)
    expected = expected_free_energy(model, beliefs, 2)
    assert_close(torch.vmap(lambda b: expected_free_energy(model, b, 2))(beliefs.view(2, 3, 3)).flatten(0, 1), expected)

    def step(action):
        return decide(model, beliefs[:1], action, 0).belief

    actions = torch.tensor([[0], [1]])
    assert_close(torch.vmap(step)(actions), torch.stack([step(action) for action in actions]))

    def total(belief, C):
        return expected_free_energy(model.replace(C=C), belief, 2).sum()

    slopes = torch.autograd.functional.jacobian(total, (beliefs, model.C[0]))
    for transform, (position, slope) in itertools.product([torch.func.grad, torch.func.jacfwd], enumerate(slopes)):
        assert_close(transform(total, position)(beliefs, model.C[0]), slope)


@pytest.mark.parametrize("varied", ["belief", "C", "cost"])
def test_a_forward_mode_tangent_reaches_the_scores(varied, make_model, make_belief):
    model = make_model([3], [4], [2])
    given = {"belief": make_belief(model, 2), "C": model.C[0], "cost": torch.rand(2, dtype=torch.double)}

    def plan(value):
        belief, C, cost = (given | {varied: value}).values()
        return expected_free_energy(model.replace(C=C), belief, 2, Objective(cost=cost))

    direction = torch.randn_like(given[varied])
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(plan(forward_ad.make_dual(given[varied], direction))).tangent
    assert_close(tangent, torch.autograd.functional.jvp(plan, given[varied], direction)[1])


def test_a_plan_under_autocast_leaves_later_ones_alone(make_model, make_belief):
    model = make_model([3], [4], [2]).to(dtype=torch.float32)
    belief = make_belief(model, 5).float().requires_grad_()
    with torch.autocast("cpu"):
        expected_free_energy(model, belief, 2)
    assert torch.equal(expected_free_energy(model, belief, 2), expected_free_energy(model.replace(), belief, 2))


def test_an_unavailable_action_scores_infinity_wherever_it_falls():
    # Action 1 moves to state 1, where it is not available.
    B = torch.stack([torch.eye(2), torch.tensor([[0.0, 0.0], [1.0, 1.0]])], -1)
    model = GenerativeModel(torch.eye(2), B, available=[[True, True], [True, False]])
    scores = expected_free_energy(model, [[1, 0], [0.5, 0.5]], 2, Objective(discount=0))
    assert scores.isinf().tolist() == [[False, False, False, True], [False, True, True, True]]


@pytest.mark.parametrize("horizon", [14, 1000])
def test_a_plan_too_large_is_refused(horizon, make_model, make_belief):
    model = make_model([3], [4], [4])
    with pytest.raises(InputError, match=rf"4\^{horizon} policies .* too large for memory"):
        expected_free_energy(model, make_belief(model, 1), horizon)


@pytest.mark.parametrize("horizon", [0, -1, 1.5, 10**9, True])
def test_a_bad_horizon_is_refused(horizon, tiger):
    with pytest.raises(InputError, match=r"horizon must be (a whole number|at least 1|at most 1000)"):
        expected_free_energy(tiger, [[0.5, 0.5]], horizon)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"discount": 1.1}, "discount must be"),
        ({"beta": math.nan}, "beta must be"),
        ({"cost": [1, 2]}, r"expected \[3\] or \[rows, 3\]"),
        ({"cost": [1, 2, math.nan]}, "cost contains NaN"),
        ({"cost": [1, 2, 3], "loop_penalty": [1, 2]}, "loop_penalty has shape"),
        ({"cost": torch.zeros(2, 3)}, "expected 2 rows"),
    ],
)
def test_a_bad_objective_is_refused(options, message, tiger):
    with pytest.raises(InputError, match=message):
        expected_free_energy(tiger, torch.tensor([[0.5, 0.5]]), 1, Objective(**options))


def test_action_probabilities_sum_policies_and_the_best_action_does_not(tiger):
    scores = torch.tensor([[1.0, 1.0, 1.0, 0.9, 9.0, 9.0, 5.0, 5.0, 5.0]])
    expected = (-2 * scores).softmax(-1).reshape(1, 3, 3).sum(-1)
    assert_close(action_log_probabilities(tiger, scores, precision=2).exp(), expected)
    assert (best_action(tiger, scores).item(), expected.argmax().item()) == (1, 0)


def test_choices_respect_availability_and_survive_dead_ends(tiger):
    scores = torch.tensor([[0.0, 1.0, math.inf], [math.inf] * 3, [0.0, 1.0, 2.0]], requires_grad=True)
    available = [[False, True, True], [False, True, True], [False] * 3]
    precision = torch.tensor(1.0, requires_grad=True)
    logs = action_log_probabilities(tiger, scores, precision, available)
    assert_close(logs.exp(), torch.tensor([[0, 1, 0], [0, 0.5, 0.5], [1 / 3] * 3]))
    assert best_action(tiger, scores, available).tolist() == [1, 1, 0]
    assert all(g.isfinite().all() for g in torch.autograd.grad((logs.exp() * logs).sum(), [scores, precision]))
