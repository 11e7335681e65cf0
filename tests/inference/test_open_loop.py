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
@pytest.mark.parametrize("form", [torch.Tensor.clone, torch.Tensor.numpy], ids=["compiled", "plain"])
def test_both_paths_take_the_textbooks_step(form, batch, rows, action_dependent, make_model, make_belief, textbook):
    model = make_model([3], [4], [2], rows=rows, action_dependent=action_dependent)
    belief, objective = make_belief(model, batch), Objective(0.8, 0.5, torch.rand(2, dtype=torch.float64))
    action, seen = torch.randint(2, (batch,)), torch.randint(4, (batch,))
    decision = decide(model, form(belief), action, seen, 3, objective, 0.25)
    posterior = infer(model, predict(model, belief, action, 0.25), seen, action)
    assert_close(decision.belief, posterior)
    some = slice(None) if batch <= 5 else [0, 17, 36]
    scores = by_enumeration(textbook, model, posterior[some], 3, objective.cost, discount=0.8, beta=0.5)
    assert_close(decision.expected_free_energy[some], scores)
    assert_close(expected_free_energy(model, form(posterior), 3, objective)[some], scores)
    assert_close(decision.action[some], scores.argmin(-1) // 4)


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
