import itertools

import pytest
import torch
from torch.testing import assert_close

from tensegra.inference import (
    Dirichlet,
    Objective,
    action_log_probabilities,
    closed_loop_free_energy,
    decide,
    expected_free_energy,
    fully_observed_values,
    variational_free_energy,
)


def everything(template):
    """A function of all the model's arrays and settings that goes through the whole engine, and its arguments."""
    counts = [len(getattr(template, name)) for name in "ABCD"]
    seen = torch.cat([torch.rand(2, size).double().softmax(-1) for size in template.observations], -1)
    extras = [seen, template.R, torch.rand(template.actions).double(), *torch.tensor([0.8, 0.6, 1.5, 0.1]).double()]

    def run(seen, R, cost, discount, beta, precision, mixing, *arrays):
        rest = iter(arrays)
        model = template.replace(
            R=R, **{k: list(itertools.islice(rest, n)) for k, n in zip("ABCD", counts, strict=True)}
        )
        prior, action = model.initial_belief(2), torch.tensor([0, 1])
        objective = Objective(discount, beta, cost, novelty=Dirichlet.around(model, 3.0))
        step = decide(model, prior, action, seen, 2, Objective(discount, beta, cost), mixing)
        return (
            action_log_probabilities(model, step.expected_free_energy, precision),
            variational_free_energy(model, step.belief, prior, seen, action),
            closed_loop_free_energy(model, step.belief, 2, objective, fully_observed_values(model, objective)),
        )

    return run, [x.clone().requires_grad_() for x in (*extras, *template.A, *template.B, *template.C, *template.D)]


def test_gradcheck(structure, make_model):
    run, inputs = everything(make_model(**structure, validate=False))
    assert torch.autograd.gradcheck(lambda *x: torch.cat([y.flatten() for y in run(*x)]), inputs, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("rows", [None, 2])
def test_gradients_are_finite_on_one_hot_models(structure, rows, dtype, make_model):
    run, inputs = everything(make_model(**structure, rows=rows, one_hot=True).to(dtype=dtype))
    inputs = [x.detach().to(dtype).requires_grad_() for x in inputs]
    inputs[6] = torch.zeros((), dtype=dtype, requires_grad=True)
    total = sum((y * torch.rand_like(y)).sum() for y in run(*inputs))
    assert total.isfinite()
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(total, inputs))


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("batch", [1, 4])
def test_fast_paths_have_the_textbooks_gradients(learned, batch, make_model, make_belief, textbook):
    model = make_model([3], [4], [2])
    inputs = [make_belief(model, batch).requires_grad_()]
    if learned:
        inputs += [array.clone().requires_grad_() for array in (*model.A, *model.B, *model.C)]
        model = model.replace(**dict(zip("ABC", inputs[1:], strict=True)))
    weights, policies = torch.randn(batch, 8).double(), list(itertools.product(range(2), repeat=3))
    plain = torch.stack([textbook(model).open_loop([q], p) for q in inputs[0] for p in policies]).reshape(batch, 8)
    fast = expected_free_energy(model, inputs[0], 3)
    assert_close(torch.autograd.grad(fast, inputs, weights), torch.autograd.grad(plain, inputs, weights))


def test_one_model_object_follows_an_optimiser(make_model, make_belief):
    model = make_model([3], [4], [2])
    C, belief = model.C[0].clone().requires_grad_(), make_belief(model, 4)
    model, optimiser = model.replace(C=C), torch.optim.SGD([C], lr=0.1)
    for _ in range(2):
        expected_free_energy(model, belief, 2).sum().backward()
        optimiser.step()
    assert_close(expected_free_energy(model, belief, 2), expected_free_energy(model.replace(C=C.detach()), belief, 2))


def test_a_call_in_inference_mode_does_not_spoil_later_gradients(structure, make_model, make_belief):
    model = make_model(**structure)
    belief = make_belief(model, 4)

    def gradient(model):
        q = belief.clone().requires_grad_()
        return torch.autograd.grad(
            expected_free_energy(model, q, 2).sum() + closed_loop_free_energy(model, q, 2).sum(), q
        )

    with torch.inference_mode():
        expected_free_energy(model, belief, 2), closed_loop_free_energy(model, belief, 2)
    assert_close(gradient(model), gradient(model.replace()))


def test_nothing_is_made_on_the_wrong_device(structure, make_model):
    model = make_model(**structure, validate=False).to("meta")
    seen = torch.zeros(3, sum(model.observations), device="meta")
    step = decide(model, model.initial_belief(3), [0, 1, 0], seen, 2, Objective(cost=[1] * model.actions))
    assert step.expected_free_energy.is_meta


@pytest.mark.gpu
def test_a_gpu_agrees_with_the_cpu(structure, make_model):
    model = make_model(**structure)
    run, inputs = everything(model)
    assert_close(run(*(x.cuda() for x in inputs)), run(*inputs), check_device=False)
