import pytest
import torch

from tensegra.inference import (
    GenerativeModel,
    LeafValues,
    Objective,
    closed_loop_free_energy,
    finite_horizon_values,
    point_based,
    point_based_values,
    predict,
    sparse,
)
from tensegra.inference.tables import Tables

STATES, OBJECTIVE = 150, Objective(0.8, 0.0)


@pytest.fixture
def model():
    """Each state leads to at most three others, and shows one of two observations."""

    def columns(height, entries):
        places, weights = torch.randint(height, (entries, STATES, 3)), torch.rand(entries, STATES, 3).double()
        return torch.zeros(height, STATES, 3).double().scatter_add(0, places, weights / weights.sum(0))

    start = torch.eye(STATES)[:2].mean(0)
    return GenerativeModel(columns(40, 2), columns(STATES, 3), D=start, R=torch.randn(STATES, 3), action_dependent=True)


@pytest.mark.parametrize("resets", [False, True])
def test_predictions_are_the_dense_products_and_keep_their_gradients(model, resets):
    model = model.replace(B=model.B[0].index_fill(2, torch.tensor([1]), 1 / STATES)) if resets else model
    belief, action = torch.rand(7, STATES).double().softmax(1), torch.randint(3, (7,))
    assert Tables.of(model).sparse_transitions
    torch.testing.assert_close(
        predict(model, belief, action), torch.einsum("nsb,bs->bn", model.B[0][..., action], belief)
    )
    predict(model, belief.requires_grad_(), action)[:, 0].sum().backward()
    torch.testing.assert_close(belief.grad, model.B[0][0, :, action].T)


def test_closed_loop_plans_on_sparse_beliefs_are_those_of_dense_products(model, monkeypatch):
    belief = predict(model, torch.eye(STATES).double(), 0)
    leaves = LeafValues(torch.randn(90, STATES).double().split([20, 30, 40]))
    ours = [closed_loop_free_energy(model, belief, depth, OBJECTIVE, leaves) for depth in (0, 1)]
    assert "_columns" in vars(leaves)
    monkeypatch.setattr(sparse, "MAX_DENSITY", 0)
    dense = [closed_loop_free_energy(model.replace(), belief, depth, OBJECTIVE, leaves) for depth in (0, 1)]
    torch.testing.assert_close(ours, dense)


def test_point_based_values_reach_the_exhaustive_search_and_never_pass_it(model):
    leaves = finite_horizon_values(model, OBJECTIVE, 3, points=256)[-1]
    belief = torch.cat([model.initial_belief(1), torch.eye(STATES).double()[::10]])
    ours, exact = (closed_loop_free_energy(model, belief, d, OBJECTIVE, v).amin(1) for d, v in ((0, leaves), (3, None)))
    assert ours[0] - exact[0] < 0.02
    assert (ours >= exact - 1e-9).all()


def test_solving_gives_the_same_value_with_dense_products(model, monkeypatch):
    def value():
        return float((torch.cat(point_based_values(model, OBJECTIVE, points=128).vectors) @ model.D[0]).max())

    ours = value()
    monkeypatch.setattr(sparse, "MAX_DENSITY", 0)
    assert ours == pytest.approx(value(), abs=0.02)


def test_progress_is_shown_when_asked_for_and_the_solve_is_slow(tiger, capsys, monkeypatch):
    monkeypatch.setattr(point_based, "PATIENCE", 0)
    finite_horizon_values(tiger, OBJECTIVE, 3, points=8)
    assert capsys.readouterr().err == ""
    finite_horizon_values(tiger, OBJECTIVE, 3, points=8, progress=True)
    shown = capsys.readouterr().err
    assert "solving 2 states" in shown
    assert "41/42" in shown
