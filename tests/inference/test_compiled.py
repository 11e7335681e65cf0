import copy
import itertools
import math
from functools import partial

import pytest
import torch
from torch import Tensor
from torch.testing import assert_close

from tensegra.errors import InputError
from tensegra.inference import (
    GenerativeModel,
    Objective,
    compiled,
    decide,
    expected_free_energy,
    filter_sequence,
    launch,
)
from tensegra.inference.compiled import Stepper, compiled_sequence, compiled_step
from tensegra.inference.filtering import _plain_sequence
from tensegra.inference.open_loop import _plain_step

NAMES = ("A", "B", "C", "R", "cost")


def arguments(size=(3, 4, 2), rows=(), batch=(2, 3), dependent=False, dtype=torch.float64, sharp=1.0):
    """Those of a step, with a row axis on the arrays that `rows` names; and the tensors that have gradients."""
    states, observations, actions = size
    shapes = [(observations, states, *[actions] * dependent), (states, states, actions)]
    shapes += [(observations,), (states, actions), (actions,)]
    leaves = {"belief": (sharp * torch.randn(*batch, states, dtype=dtype)).softmax(-1)}
    for name, shape in zip(NAMES, shapes, strict=True):
        array = torch.randn(*batch[: name in rows], *shape, dtype=dtype)
        leaves[name] = (sharp * array).softmax(-len(shape)) if name in "AB" else array
    belief, A, B, C, R, cost = (leaf.requires_grad_() for leaf in leaves.values())
    model = GenerativeModel(A, B, C, R=R, action_dependent=dependent)
    happened = torch.randint(actions, batch), torch.randint(observations, batch)
    return [model, belief, happened, 3, Objective(0.9, 0.7, cost), 0.1], list(leaves.values())


def assert_agree(step, leaves, **tolerance):
    fast, plain = compiled_step(_plain_step, *step), _plain_step(*step)
    assert_close(fast, plain, **tolerance)
    weights = [torch.randn_like(result) for result in plain[:2]]
    assert_close(*(torch.autograd.grad(results[:2], leaves, weights) for results in (fast, plain)), **tolerance)


@pytest.mark.parametrize("rows", [(), *[(name,) for name in NAMES], NAMES])
@pytest.mark.parametrize("filters", [False, True])
def test_values_and_gradients_are_the_plain_paths_whichever_arrays_have_rows(rows, filters):
    step, leaves = arguments(rows=rows)
    step[2] = step[2] if filters else ()
    assert_agree(step, leaves)


@pytest.mark.parametrize(
    ("size", "dependent", "dtype"),
    [((14, 19, 6), True, torch.float64), ((34, 21, 6), False, torch.float32), ((1, 1, 1), False, torch.float64)],
)
@pytest.mark.parametrize("horizon", [1, 2, 3])  # The short ones are not worth folding B into A for.
def test_sizes_that_fill_no_register_evenly(size, dependent, dtype, horizon):
    step, leaves = arguments(size, ("B",), (2,), dependent, dtype)
    step[3] = horizon
    assert_agree(step, leaves, **({"atol": 1e-4, "rtol": 1e-4} if dtype is torch.float32 else {}))


def factored(states, observations, sizes, rows=(), **structure):
    """A model in which each array that `rows` names by its place among A, B, C and R has two rows; and its arrays."""
    actions, last = math.prod(sizes), [math.prod(sizes)] * structure.get("action_dependent", False)
    A = [(n, *(states[f] for f in on), *last) for n, on in zip(observations, structure["A_dependencies"], strict=True)]
    moves = zip(states, structure["B_dependencies"], structure["B_action_dependencies"], strict=True)
    B = [(n, *(states[f] for f in on), *(sizes[c] for c in by)) for n, on, by in moves]
    arrays = []
    for place, shape in enumerate([*A, *B, *((n,) for n in observations), (*states, actions)]):
        array = torch.randn(*[2] * (place in rows), *shape, dtype=torch.float64)
        arrays.append((array.softmax(-len(shape)) if place < len(A + B) else array).requires_grad_())
    groups = arrays[: len(A)], arrays[len(A) : len(A + B)], arrays[len(A + B) : -1]
    return GenerativeModel(*groups, R=arrays[-1], **structure), arrays


def indices(model, *batch):
    seen = torch.stack([torch.randint(size, batch) for size in model.observations], -1)
    return torch.randint(model.actions, batch), seen.squeeze(-1)


# Parents out of order, a modality with three and one with one, and factors that follow two controls, one and none.
TANGLED = partial(
    factored,
    (2, 3, 2),
    (3, 2),
    (2, 3),
    A_dependencies=[[2, 0, 1], [1]],
    B_dependencies=[[0], [1, 0], [2]],
    B_action_dependencies=[[1, 0], [1], []],
)
# B is folded into each A.
SENSED = partial(
    factored,
    (3,),
    (2, 30),
    (4,),
    A_dependencies=[[0], [0]],
    B_dependencies=[[0]],
    B_action_dependencies=[[0]],
    action_dependent=True,
)


@pytest.mark.parametrize("build", [TANGLED, SENSED])
@pytest.mark.parametrize("rows", [(), (1,), (2, 5), range(8)])
def test_several_factors_and_modalities(build, rows, make_belief):
    model, arrays = build(rows)
    belief = make_belief(model, 2, 3).requires_grad_()
    assert_agree([model, belief, indices(model, 2, 3), 2, Objective(0.9, 0.7), 0.1], [belief, *arrays])


@pytest.mark.parametrize(("build", "first"), [(TANGLED, 0), (TANGLED, 1), (SENSED, 0)])
@pytest.mark.parametrize("rows", [(), (0, 2)])
def test_a_sequence_and_the_gradients_of_either_result(build, first, rows, make_belief):
    model, _ = build(rows)
    (actions, seen), start = indices(model, 2, 4), make_belief(model, 2).requires_grad_()
    given, leaves = (model, seen, actions[:, first:], 0.1, start), [start, *model.A, *model.B]
    fast, plain = compiled_sequence(_plain_sequence, *given), _plain_sequence(*given)
    assert_close(fast, plain)
    for used in ([0], [1], [0, 1]):
        weights = [torch.randn_like(plain[place]) for place in used]
        outputs = ([results[place] for place in used] for results in (fast, plain))
        assert_close(*(torch.autograd.grad(each, leaves, weights, retain_graph=True) for each in outputs))


def test_a_sequence_of_impossible_observations_from_D_with_its_second_derivatives():
    (model, *_), (_, A, B, *_) = arguments(sharp=1e9)
    model = model.replace(D=torch.tensor([1.0, 0.0, 0.0], dtype=torch.float64, requires_grad=True))
    actions, seen = indices(model, 6, 5)

    def through(results):
        loss = results[1].sum() + results[0].square().sum()
        first = torch.autograd.grad(loss, [A, B, *model.D], retain_graph=True)
        return results, first, torch.autograd.grad(torch.autograd.grad(loss, A, create_graph=True)[0].sum(), B)

    given = model, seen, actions[:, 1:], 0.1, None
    fast, plain = through(compiled_sequence(_plain_sequence, *given)), through(_plain_sequence(*given))
    assert fast[0][1].max() > 30
    assert_close(fast, plain, atol=1e-6, rtol=1e-6)


def test_a_sequences_mistakes_are_left_to_be_named_and_a_nan_is_kept():
    (model, *_), _ = arguments()
    actions, seen = indices(model, 2, 3)
    with pytest.raises(InputError, match="observation 4 is out of range"):
        filter_sequence(model, seen.index_fill(1, torch.tensor(2), 4), actions)
    with pytest.raises(InputError, match="action -1 is out of range"):
        filter_sequence(model, seen, torch.full_like(actions, -1))
    with pytest.raises(InputError, match="actions has shape"):
        filter_sequence(model, seen, actions[:, :1])
    with pytest.raises(InputError, match="pass action"):
        filter_sequence(arguments(dependent=True)[0][0], seen, actions[:, 1:])
    assert filter_sequence(model, seen[:, :1], actions[:, :0]).belief.shape == (2, 1, 3)
    assert filter_sequence(model.replace(A=model.A[0] * math.nan, validate=False), seen, actions).belief.isnan().all()


@pytest.mark.parametrize("batch", [(), (2, 3)])
@pytest.mark.parametrize("index", [int, torch.tensor])
def test_one_action_and_observation_for_the_whole_batch_or_a_belief_with_no_batch_axis(batch, index):
    step, leaves = arguments(batch=batch)
    step[2] = index(1), index(3)
    assert_agree(step, leaves)


def test_a_posterior_may_be_changed_in_place_but_not_what_its_gradient_needs():
    (model, *_), (_, A, *_) = arguments()
    actions, seen = indices(model, 2, 3)
    given = model, seen, actions[:, 1:], 0.1, None
    both = compiled_sequence(_plain_sequence, *given)[0].mul_(2), _plain_sequence(*given)[0] * 2
    assert_close(*(torch.autograd.grad(each.square().sum(), A, retain_graph=True) for each in both))
    seen.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        both[0].sum().backward()


def test_a_belief_that_was_kept_from_inside_a_transform_still_serves():
    (model, belief, happened, *plan), (_, A, *_) = arguments()
    kept = []
    torch.func.grad(lambda given: kept.append(given * 1) or given.sum())(belief.detach())
    both = [decide(model, each, *happened, *plan).expected_free_energy for each in (kept[0], belief)]
    assert_close(*both)
    assert_close(*(torch.autograd.grad(scores.sum(), A) for scores in both))


def test_saved_tensors_may_come_back_with_other_strides():
    with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda x: x.mT.contiguous().mT if x.ndim > 1 else x):
        assert_agree(*arguments())


@pytest.mark.parametrize("mixing", [0.0, 0.1])
def test_certain_beliefs_and_impossible_observations(mixing):
    step, leaves = arguments(batch=(16,), sharp=1e9)
    assert_agree([*step[:-1], mixing], leaves, atol=1e-6, rtol=1e-6)


def test_a_gradient_through_the_posterior_alone():
    step, leaves = arguments()
    both = compiled_step(_plain_step, *step), _plain_step(*step)
    assert_close(*(torch.autograd.grad(results[1].square().sum(), leaves[:3]) for results in both))


def test_a_gradient_of_zeros_that_has_no_memory():
    step, leaves = arguments()
    slopes = torch.autograd.grad(compiled_step(_plain_step, *step)[0].sgn().sum(), leaves)
    assert not any(slope.any() for slope in slopes)


def test_strided_arrays_and_gradients_for_only_some():
    (model, belief, happened, *rest), leaves = arguments(batch=(4,))
    A = model.A[0].detach().T.contiguous().T
    step = model.replace(A=A, validate=False), belief.detach()[::2], tuple(x[::2] for x in happened), *rest
    for leaf in (leaves[2], leaves[4]):
        slopes = (
            torch.autograd.grad(x[0].sum(), leaf) for x in (compiled_step(_plain_step, *step), _plain_step(*step))
        )
        assert_close(*slopes)


@pytest.mark.parametrize("rows", [(), ("A",)])
def test_threads_give_the_same_bits(rows, monkeypatch):
    step, _ = arguments(rows=rows, batch=(3, 7))
    alone, threads = compiled_step(_plain_step, *step), torch.get_num_threads()
    monkeypatch.setattr(launch, "_PART", 1)
    monkeypatch.setattr(compiled, "step_launch", launch.step_launch.__wrapped__)
    torch.set_num_threads(2)
    try:
        assert_close(compiled_step(_plain_step, *step), alone, atol=0, rtol=0)
    finally:
        torch.set_num_threads(threads)


def test_second_derivatives_and_batched_gradients_where_the_belief_depends_on_the_model():
    (model, belief, happened, *rest), _ = arguments(batch=(2,))

    def through(step):
        def scores(A, C):
            return step(model.replace(A=A, C=C), (belief * A[0]).softmax(-1), happened, *rest)[0]

        given = model.A[0], model.C[0]
        slopes = torch.autograd.functional.jacobian(scores, given, vectorize=True)
        return slopes, torch.autograd.functional.hvp(lambda *x: scores(*x).square().sum(), given, given)

    assert_close(through(lambda *step: compiled_step(_plain_step, *step)), through(_plain_step))


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(
    ("last", "action", "seen", "message"),
    [
        ([0.5, 0.6, 0], 0, 0, "not normalised"),
        ([1.5, -0.5, 0], 0, 0, "negative"),
        ([math.nan, 0.5, 0.5], 0, 0, "NaN"),
        ([0.5, 0.5, 0], -1, 0, "action -1 is out of range"),
        ([0.5, 0.5, 0], 0, 4, "observation 4 is out of range"),
    ],
)
def test_mistakes_are_left_to_be_named(batch, last, action, seen, message, make_model):
    belief = torch.tensor([[0.5, 0.5, 0]] * (batch - 1) + [last], dtype=torch.float64)
    with pytest.raises(InputError, match=message):
        decide(make_model([3], [4], [2]), belief, *(torch.tensor([0] * (batch - 1) + [i]) for i in (action, seen)))


def test_an_index_out_of_range_is_never_read_though_values_go_unchecked():
    (model, belief, _, *rest), _ = arguments(batch=(1,))
    for happened in itertools.permutations([0, torch.tensor([10**9])]):
        assert compiled_step(_plain_step, model.replace(validate=False), belief, happened, *rest) is None


def test_a_stepper_and_its_copy_decide_as_the_plain_path_does_even_after_a_mistake(make_model):
    model, objective = make_model([3], [4], [2]), Objective(0.9, 0.5)
    stepper = Stepper(model, 2, objective, 0.1)
    with pytest.raises(InputError, match="out of range"):
        stepper([1.0, 0.0, 0.0], 2, 0)
    for step, belief in ((stepper, [0.2, 0.3, 0.5]), (copy.deepcopy(stepper), [0.0, 1.0, 0.0])):
        plain = decide(model, belief, 1, 3, 2, objective, 0.1)
        assert_close(step(belief, 1, 3), (plain.belief.tolist(), plain.expected_free_energy.tolist()))
    with pytest.raises(InputError, match="does not serve"):
        Stepper(model, 2, Objective(cost=[0, 1]), 0.1)


def test_a_model_made_in_inference_mode_still_gives_the_gradient_of_a_belief(make_model):
    model, (_, belief, _, *plan, _) = make_model([3], [4], [2]), arguments()[0]
    with torch.inference_mode():
        frozen = model.replace()
    assert_close(*(torch.autograd.grad(expected_free_energy(m, belief, *plan).sum(), belief) for m in (frozen, model)))
