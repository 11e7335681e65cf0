import pytest
import torch
from torch.distributions import Categorical
from torch.testing import assert_close

from tensegra.errors import InputError
from tensegra.inference import (
    Dirichlet,
    GenerativeModel,
    LearnableModel,
    Objective,
    action_log_probabilities,
    closed_loop_free_energy,
    expected_free_energy,
    filter_sequence,
    infer,
)


@pytest.mark.parametrize("rows", [None, 3])
def test_counts_grow_by_outer_products(rows, make_model, make_belief):
    model = make_model([2, 3], [4], [2, 2], rows=rows, B_dependencies=[[0], [1, 0]], action_dependent=True)
    before, after, seen, action = make_belief(model, 3), make_belief(model, 3), [3, 0, 3], [1, 2, 3]
    start = Dirichlet.around(model, 2.0)
    learned = start.update(seen, after, before, action, rate=0.5).update_initial(before, rate=0.5)
    a, b, d = start.a[0].clone(), start.b[1].clone(), start.d[1].clone()
    for row in range(3):
        own, (p, q), (r, s) = row if rows else ..., after[row].split([2, 3]), before[row].split([2, 3])
        a[own][seen[row], :, :, action[row]] += 0.5 * torch.outer(p, q)
        b[own][..., action[row] % 2] += 0.5 * torch.einsum("i,j,k->ijk", q, s, r)
        d[own] += 0.5 * s
    assert_close((learned.a[0], learned.b[1], learned.d[1]), (a, b, d))
    assert_close(learned.expected_model().A[0], a / a.sum(-4, keepdim=True))


def test_forgetting_bounds_the_counts_and_spares_unvisited_columns(make_model):
    model = make_model([2], [2], [1])
    start = counts = Dirichlet.around(model, 4.0, learn="A")
    for _ in range(40):
        counts = counts.update(1, [1, 0], rate=0.1, forgetting=0.5)
    assert_close(counts.a[0] - start.a[0], torch.tensor([[0, 0], [0.1 / (1 - 0.5), 0]], dtype=torch.float64))
    assert_close(counts.expected_model().B, model.B)
    restored = Dirichlet(model, a=counts.a[0].tolist(), prior=start)
    assert_close(restored.update(0, [0, 1], forgetting=0.5).a, counts.update(0, [0, 1], forgetting=0.5).a)


def test_novelty_is_the_expected_divergence_between_dirichlets():
    a = torch.tensor([[0.5, 20.0], [1.5, 30.0]], dtype=torch.float64)
    model = GenerativeModel(a / a.sum(0), torch.eye(2)[:, None].expand(2, 2, 2))  # action u goes to state u
    gain = expected_free_energy(model, [1, 0]) - expected_free_energy(
        model, [1, 0], 1, Objective(novelty=Dirichlet(model, a))
    )
    for state in range(2):
        after = torch.distributions.Dirichlet(a[:, state] + torch.eye(2))
        divergence = torch.distributions.kl_divergence(after, torch.distributions.Dirichlet(a[:, state].expand(2, 2)))
        assert_close(gain[state], model.A[0][:, state] @ divergence)


def test_both_planners_agree_on_one_step_from_known_states(structure, make_model):
    # Known states make the predicted factors independent, so the open-loop planner's product form is exact.
    model = make_model(**structure)
    belief, objective = torch.cat([torch.eye(n)[1] for n in model.states]), Objective(novelty=Dirichlet.around(model))
    assert_close(
        closed_loop_free_energy(model, belief, 1, objective), expected_free_energy(model, belief, 1, objective)
    )


def test_bad_counts_are_refused(tiger, make_model):
    for call, message in [
        (lambda: Dirichlet(tiger, a=torch.ones(2, 2, 2)), "a has shapes"),
        (lambda: Dirichlet(tiger, d=[-1, 2]), "d has a negative entry"),
        (lambda: Dirichlet(tiger, d=[0, 0]), "no counts"),
        (lambda: Dirichlet(tiger, d=[1, 1], prior=Dirichlet.around(tiger)), "the prior's a"),
        (lambda: Dirichlet.around(tiger, learn="C"), "letters A, B and D"),
        (lambda: Dirichlet.around(tiger).update(0, [1, 0]), "needs the action"),
        (lambda: Dirichlet.around(tiger).update(0, [1, 0], action=0, forgetting=2), "forgetting must be"),
        (lambda: Dirichlet.around(tiger, learn="A").update_initial([1, 0]), "do not learn D"),
        (
            lambda: expected_free_energy(
                tiger, [1, 0], 1, Objective(novelty=Dirichlet.around(make_model([3], [2], [3])))
            ),
            "novelty",
        ),
        (lambda: LearnableModel(tiger, learn="E"), "letters"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.parametrize("learn", ["ABCDR", "B", ""])
def test_a_learnable_model_starts_at_its_model_and_reloads(structure, learn, make_model, make_belief):
    model = make_model(**structure)
    module, other, belief = (
        LearnableModel(model, learn),
        LearnableModel(make_model(**structure), learn),
        make_belief(model, 2),
    )
    assert {name[0] for name, _ in module.named_parameters()} == set(learn)
    other.load_state_dict(module.state_dict())
    assert_close(expected_free_energy(other(), belief, 2), expected_free_energy(model, belief, 2), atol=1e-2, rtol=0)
    with torch.no_grad():
        assert module().constant


def test_gradient_training_recovers_a_perturbed_likelihood():
    A = torch.tensor([[0.7, 0.1, 0.1], [0.1, 0.6, 0.1], [0.1, 0.2, 0.3], [0.1, 0.1, 0.5]])
    B = 0.94 * torch.stack([torch.eye(3), torch.eye(3).roll(1, 0)], -1) + 0.02
    D, actions = torch.tensor([0.8, 0.1, 0.1]), torch.randint(2, (2000, 5))
    states = [Categorical(D).sample((2000,))]
    for action in actions.T:
        states.append(Categorical(B[:, states[-1], action].T).sample())
    seen = Categorical(A.T[torch.stack(states, 1)]).sample()

    module = LearnableModel(GenerativeModel((A.log() + 1.5 * torch.randn(4, 3)).softmax(0), B, D=D), learn="A")
    assert (module().A[0] - A).abs().max() > 0.3
    optimiser = torch.optim.Adam(module.parameters(), lr=0.3, betas=(0.7, 0.99))
    for _ in range(60):
        optimiser.zero_grad()
        filter_sequence(module(), seen, actions).free_energy.mean().backward()
        optimiser.step()
    assert (module().A[0] - A).abs().max() < 0.04


def test_an_encoder_and_a_model_learn_to_act_together():
    encoder, module = torch.nn.Linear(2, 3), LearnableModel.random(3, 3, 2)
    features = torch.randn(16, 8, 2)
    wanted = (features[..., :1] > 0).long()
    optimiser = torch.optim.Adam([*encoder.parameters(), *module.parameters()], lr=0.2)
    for _ in range(50):
        model = module()
        belief = infer(model, model.D[0].expand(16, 8, -1), encoder(features).softmax(-1))
        logs = action_log_probabilities(model, expected_free_energy(model, belief, 1), precision=4)
        optimiser.zero_grad()
        (-logs.gather(-1, wanted).mean()).backward()
        optimiser.step()
    assert (logs.argmax(-1, keepdim=True) == wanted).float().mean() > 0.95
