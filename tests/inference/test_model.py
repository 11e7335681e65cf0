import numpy as np
import pytest
import torch

from tensegra.errors import InputError
from tensegra.inference import GenerativeModel, expected_free_energy

GOOD = {"A": [[0.9, 0.2], [0.1, 0.8]], "B": [[[1, 0], [0, 1]], [[0, 1], [1, 0]]], "C": [1.0, 0.0], "D": [0.7, 0.3]}


@pytest.mark.parametrize("form", [list, np.array, torch.tensor, lambda x: [np.array(row) for row in x], lambda x: [x]])
def test_every_form_of_array_gives_the_same_scores(form):
    model = GenerativeModel(**{name: form(value) for name, value in GOOD.items()})
    # Staying predicts (0.9, 0.1) and swapping (0.2, 0.8); a known state leaves nothing to learn.
    for belief in ([[1, 0]], np.array([[1.0, 0.0]]), torch.tensor([[1.0, 0.0]])):
        assert expected_free_energy(model, belief, 1)[0].tolist() == pytest.approx([-0.9, -0.2], abs=1e-6)


def test_precision_follows_the_widest_array():
    assert GenerativeModel(**GOOD).dtype == torch.float32
    assert GenerativeModel(**GOOD | {"A": np.array(GOOD["A"])}).C[0].tolist() == [1.0, 0.0]
    assert GenerativeModel(**GOOD | {"A": np.array(GOOD["A"])}).D[0].tolist() == [0.7, 0.3]
    assert GenerativeModel(**GOOD | {"C": torch.zeros(2, dtype=torch.half)}).dtype == torch.float32


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"A": [[0.9, 0.2], [0.1]]}, "A is ragged"),
        ({"B": [[[1, 0], [0, 1]], [[0, 1], [1]]]}, "B is ragged"),
        ({"A": [torch.ones(2), torch.ones(1)]}, "A is ragged"),
        ({"A": [[1.1, 0.2], [-0.1, 0.8]]}, r"A has a negative entry, -0.1 at \[1, 0\]"),
        ({"A": [[float("nan"), 0.2], [0.1, 0.8]]}, "A contains NaN"),
        ({"C": [float("inf"), 0.0]}, "C contains an infinite"),
        ({"A": [[0.9, 0.3], [0.1, 0.8]]}, r"A is not normalised: A\[:, 1\] sums to 1.1"),
        ({"B": torch.ones(2, 2, 2)}, r"B\[:, 0, 0\] sums to 2"),
        ({"D": [0.5, 0.4]}, "D is not normalised"),
        ({"D": [0.5, 0.25, 0.25]}, r"D has shape \[3\], expected \[2\]"),
        ({"C": [0.0]}, r"C has shape \[1\], expected \[2\]"),
        ({"C": [[0.0, 1.0], [0.0, 1.0]]}, "one array for each modality: expected 1, got 2"),
        ({"A": torch.full((2, 3), 0.5)}, r"A has shape \[2, 3\], expected \[2, 2\]"),
        ({"B": torch.eye(2)}, "expected 3 non-empty axes"),
        ({"A": []}, "non-empty"),
        ({"A": [["a", "b"], ["c", "d"]]}, "only real numbers"),
        ({"R": torch.zeros(2, 3)}, r"R has shape \[2, 3\]"),
        ({"A": torch.full((3, 2, 2), 0.5), "D": torch.full((4, 2), 0.5)}, r"expected \[2\] or \[3, 2\]"),
        ({"A_dependencies": [[1]]}, "a factor in A_dependencies"),
        ({"A_dependencies": [[0, 0]]}, "none twice"),
        ({"controls": [1]}, "no gaps"),
    ],
)
def test_a_bad_model_is_refused_by_name(change, message):
    with pytest.raises(InputError, match=message):
        GenerativeModel(**GOOD | change)


def test_too_many_joint_actions_are_refused():
    with pytest.raises(InputError, match="131,072 actions"):
        GenerativeModel([torch.eye(2)], [torch.full((2, 2, 2), 0.5)] * 17, A_dependencies=[[0]])


def test_without_validation_only_shapes_are_checked():
    A = torch.ones(2, 2)
    assert GenerativeModel(A, GOOD["B"], validate=False).A[0] is A
    with pytest.raises(InputError, match="shape"):
        GenerativeModel(torch.ones(2, 3), GOOD["B"], validate=False)


def test_a_model_does_not_follow_the_callers_constant_tensors():
    C = torch.tensor([1.0, 0.0])
    model = GenerativeModel(**GOOD | {"C": C})
    C.zero_()
    assert model.C[0].tolist() == [1.0, 0.0]


def test_take_indexes_only_the_arrays_with_rows():
    C = torch.arange(6.0).reshape(3, 2)
    taken = GenerativeModel(**GOOD | {"C": C}).take(torch.tensor([2, 2]))
    assert (taken.rows, taken.A[0].shape, taken.C[0].tolist()) == (2, (2, 2), [[4, 5], [4, 5]])


def test_replace_and_to_keep_the_rest(structure, make_model, make_belief):
    model = make_model(**structure)
    belief = make_belief(model, 2)
    narrow = model.to(dtype=torch.float32).replace(D=None)
    torch.testing.assert_close(expected_free_energy(narrow, belief, 2), expected_free_energy(model, belief, 2).float())
    with pytest.raises(InputError, match="a model has no E"):
        model.replace(E=1)


def test_a_foreign_byte_order_is_read_in_full_precision():
    model = GenerativeModel(**GOOD | {"A": np.array(GOOD["A"], dtype=np.dtype("f8").newbyteorder())})
    assert model.A[0].tolist() == GOOD["A"]


def test_gradients_reach_tensors_inside_nested_lists():
    p = torch.tensor(0.9, requires_grad=True)
    model = GenerativeModel(**GOOD | {"A": [[p, 0.2], [1 - p, 0.8]]})
    # Staying in state 0 scores -p.
    assert torch.autograd.grad(expected_free_energy(model, [[1, 0]], 1)[0, 0], p)[0] == pytest.approx(-1, abs=1e-5)
    with pytest.raises(InputError, match="A is ragged"):
        GenerativeModel(**GOOD | {"A": [[p, 0.2], [1 - p]]})


def test_an_array_may_start_and_stop_requiring_a_gradient_after_use():
    model, belief = GenerativeModel(**GOOD), torch.tensor([[1.0, 0.0]])
    for _ in range(2):
        expected_free_energy(model, belief, 1)
    preference = model.C[0].requires_grad_()
    expected_free_energy(model, belief, 1)[0, 0].backward()
    assert preference.grad.tolist() == pytest.approx([-0.9, -0.1])
    preference.requires_grad_(False).mul_(2)
    assert expected_free_energy(model, belief, 1)[0].tolist() == pytest.approx([-1.8, -0.4], abs=1e-6)
    model.A[0].requires_grad_()
    assert expected_free_energy(model, belief, 1).requires_grad
