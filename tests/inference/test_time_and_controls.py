"""Preferences that vary with time, and factors under several controls."""

import itertools
import json

import numpy as np
import pytest
import torch

from tensegra import InputError
from tensegra.inference import (
    AgentRuntime,
    Dirichlet,
    GenerativeModel,
    LearnableModel,
    Objective,
    closed_loop_free_energy,
    decide,
    expected_free_energy,
    finite_horizon_values,
    fully_observed_values,
    point_based_values,
    predict,
)

OBJECTIVE = Objective(0.9, 0.7)
FOLLOWS, SIZES = [[1, 0], [], [1]], [2, 3]


def columns(*shape):
    return torch.randn(*shape).double().softmax(0)


def controlled(idle_axis=(), **options):
    """The first factor follows both controls, the second none, and the third shares one."""
    B = [columns(3, 3, 3, 2), columns(2, 2, *idle_axis), columns(2, 2, 3)]
    return GenerativeModel(columns(4, 3, 2, 2), B, B_action_dependencies=FOLLOWS, **options)


def clocked(model, C):
    """The slow, obvious form: a factor that counts the steps, and the preferences as a reward that depends on it."""
    (A,), (B,), steps = model.A, model.B, len(C)
    tick = torch.eye(steps).double()[:, [*range(1, steps), steps - 1], None]
    R = torch.einsum("to,on,nsu->stu", C, A, B) + model.R[:, None]
    return GenerativeModel(A, [B, tick], D=[model.D[0], torch.eye(steps)[0]], R=R, A_dependencies=[[0]])


@pytest.mark.parametrize("batch", [1, 12])
@pytest.mark.parametrize("axis", [0, 1])
def test_each_step_of_a_plan_has_its_own_preferences(structure, axis, batch, make_model, make_belief, textbook):
    model = make_model(**structure)
    belief, C = make_belief(model, batch), torch.randn(2, model.observations[0]).double()
    timed = model.replace(C=[C.movedim(0, axis), *model.C[1:]], C_time_axis=axis)
    expected, by_time = [], [textbook(model.replace(C=[C[min(time, 1)], *model.C[1:]])) for time in range(3)]
    for policy in itertools.product(range(model.actions), repeat=3):
        q, total = list(belief[0].split(model.states)), 0
        for time, (now, action) in enumerate(zip(by_time, policy, strict=True)):
            total, q = total + 0.9**time * now.open_loop(q, [action], beta=0.7), now.predict(q, action)
        expected.append(total)
    torch.testing.assert_close(expected_free_energy(timed, belief, 3, OBJECTIVE)[0], torch.stack(expected))


def test_closed_loop_plans_and_leaves_are_those_of_a_model_with_a_clock(make_model):
    model, C, plain = make_model([3], [2], [2]), 3 * torch.randn(3, 2).double(), Objective(0.6, 0.0)
    timed = model.replace(C=C, C_time_axis=0)
    slow = clocked(model, C)

    def both(depth, objective, ours=None, theirs=None):
        pairs = ((timed, ours), (slow, theirs))
        return [closed_loop_free_energy(m, m.initial_belief(1), depth, objective, leaves) for m, leaves in pairs]

    torch.testing.assert_close(*both(4, OBJECTIVE))
    for depth, horizon in itertools.product((0, 1), (None, 2, 5)):
        leaves = (fully_observed_values(m.later(depth), plain, horizon) for m in (timed, slow))
        torch.testing.assert_close(*both(depth, plain, *leaves))
    ours = closed_loop_free_energy(timed, timed.D[0], 0, plain, finite_horizon_values(timed, plain, 4, 64)[-1])
    exact = both(4, plain)[1]
    torch.testing.assert_close(ours.amin(), exact.amin(), atol=1e-3, rtol=0)
    ours, theirs = both(0, plain, *(point_based_values(m, plain, 64) for m in (timed, slow)))
    torch.testing.assert_close(ours.amin(), theirs.amin(), atol=1e-2, rtol=0)


def test_rows_keep_their_own_preferences_over_time_and_they_can_be_learned(make_model, make_belief):
    model, C = make_model([3], [4], [2]), torch.randn(5, 2, 4).double()
    timed, belief = model.replace(C=C, C_time_axis=0), make_belief(model, 5)
    scores = expected_free_energy(timed, belief, 2)
    torch.testing.assert_close(scores[3:4], expected_free_energy(timed.replace(C=C[3]), belief[3:4], 2))
    torch.testing.assert_close(scores[3:4], expected_free_energy(timed.take(torch.tensor([3])), belief[3:4], 2))
    module = LearnableModel(timed, "C")
    expected_free_energy(module(), belief, 1).sum().backward()
    assert module.C0.grad.any(2).tolist() == [[True, False]] * 5


@pytest.mark.parametrize("idle_axis", [(), (1,)])
def test_each_factor_moves_by_its_own_controls_and_counts_follow(idle_axis, make_belief):
    model = controlled(idle_axis)
    belief, counts = make_belief(model, 1), Dirichlet.around(model, learn="B")
    q, B = belief[0].split(model.states), model.B
    for action, (first, second) in enumerate(itertools.product(*map(range, SIZES))):
        after = [B[0][..., second, first] @ q[0], B[1].reshape(2, 2) @ q[1], B[2][..., second] @ q[2]]
        prior = predict(LearnableModel(model)(), belief, action)
        torch.testing.assert_close(prior[0], torch.cat(after))
        expected = [b.clone() for b in counts.b]
        expected[0][..., second, first] += after[0].outer(q[0])
        expected[1].view(2, 2).add_(after[1].outer(q[1]))
        expected[2][..., second] += after[2].outer(q[2])
        torch.testing.assert_close(list(counts.update(0, prior, belief, action).b), expected)


def test_one_factor_under_two_controls_plans_as_under_one_that_combines_them(make_belief):
    A, B = columns(4, 3), columns(3, 3, 3, 2)
    model, flat = GenerativeModel(A, B, B_action_dependencies=[[1, 0]]), GenerativeModel(A, B.mT.flatten(2))
    belief = make_belief(model, 2)
    torch.testing.assert_close(vars(decide(model, belief, 1, 2, 2)), vars(decide(flat, belief, 1, 2, 2)))
    torch.testing.assert_close(closed_loop_free_energy(model, belief, 2), closed_loop_free_energy(flat, belief, 2))
    matrices = {"A": A, "C": torch.randn(4), "D": columns(3)}
    agents = [AgentRuntime(matrices | moves) for moves in ({"B": B, "B_action_dependencies": [[1, 0]]}, {"B": flat.B})]
    assert agents[0].run_n_steps(5) == agents[1].run_n_steps(5)


def test_policy_scores_are_those_of_pymdps_agent(make_belief, jit):
    pymdp = pytest.importorskip("pymdp.agent")
    model = controlled(C=torch.randn(2, 4), num_controls=SIZES, C_time_axis=0).to(dtype=torch.float32)
    belief = make_belief(model, 1)

    def scores(A, B, C, belief):
        settings = {"B_action_dependencies": FOLLOWS, "num_controls": SIZES, "policy_len": 2, "sampling_mode": "full"}
        return pymdp.Agent(A, B, C, **settings).infer_policies(belief)[1]

    given = model.A, model.B, model.C, belief[:, None].split(model.states, -1)
    theirs = jit(scores)(*([array.numpy() for array in arrays] for arrays in given))
    np.testing.assert_allclose(expected_free_energy(model, belief, 2), -np.asarray(theirs), atol=1e-4)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_runtime_follows_its_preferences_through_an_episode_and_a_restore(transposed):
    C = np.array([[1.0, 0], [0, 1], [1, 0], [0, 1]])
    go_to = np.eye(2)[:, None].repeat(2, 1)
    agent = AgentRuntime({"A": np.eye(2), "B": go_to, "C": [C.T] if transposed else C, "D": [1, 0]})
    assert [step.action for step in agent.run_n_steps(2)] == [0, 1]
    restored = AgentRuntime.deserialize(json.loads(json.dumps(agent.serialize())))
    assert [step.action for step in restored.run_n_steps(4)] == [0, 1, 1, 1]
    assert [step.action for step in restored.run_episode().steps[:3]] == [0, 1, 0]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: controlled(controls=[0, 1, 1]), "not both"),
        (lambda: controlled(num_controls=[3, 3]), r"B\[0\] has shape \[3, 3, 3, 2\], expected \[3, 3, 3, 3\]"),
        (lambda: controlled(num_controls=[2]), "a control"),
        (lambda: controlled().replace(B_action_dependencies=[[1, 1], [], [1]]), "twice"),
        (lambda: controlled().replace(B_action_dependencies=[[2, 0], [], [2]]), "no gaps"),
        (lambda: controlled().replace(B_action_dependencies=[[1, 0], []]), "each of 3 factors"),
        (lambda: controlled(C=np.zeros((4, 3))), "C_time_axis"),
        (lambda: controlled(C=np.zeros((4, 3)), C_time_axis=0), r"expected \[4, 4\]"),
        (lambda: controlled(C=np.zeros((0, 4)), C_time_axis=0), "C has shape"),
        (lambda: expected_free_energy(controlled(C=np.zeros((3, 4))), controlled().initial_belief(1)), "C_time_axis"),
        (lambda: AgentRuntime({"A": np.eye(2), "B": np.eye(2)[..., None], "C": np.eye(2), "D": [1, 0]}), "square"),
    ],
)
def test_a_mistake_is_named(build, message):
    with pytest.raises(InputError, match=message):
        build()
