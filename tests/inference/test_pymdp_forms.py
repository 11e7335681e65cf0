"""Arrays as pymdp's users hold them give what the plain forms give."""

import numpy as np
import pytest
import torch

from tensegra import InputError
from tensegra.inference import AgentRuntime, Dirichlet, GenerativeModel, decide, filter_sequence, free_energy, infer

A = np.array([[0.9, 0.1], [0.1, 0.9]])
B = np.stack([np.eye(2), np.eye(2)[::-1]], -1)
C, D = np.array([0.0, 1.0]), np.array([0.5, 0.5])


def boxed(*arrays):
    box = np.empty(len(arrays), dtype=object)
    for index, array in enumerate(arrays):
        box[index] = array
    return box


@pytest.mark.parametrize(
    "seen",
    [
        torch.tensor([[0], [1]]),
        np.array([[0.0], [1.0]]),
        [np.array([[0], [1]])],
        [np.array([0, 1])],
        boxed(np.array([0, 1])),
        np.eye(2)[:, None],
        boxed(np.eye(2)),
    ],
    ids=["column", "floats", "listed column", "listed", "boxed", "one-hot with time", "boxed one-hot"],
)
def test_an_observation_may_keep_axes_of_length_one(seen):
    model = GenerativeModel(A, B, C)
    prior = model.initial_belief(2)
    np.testing.assert_allclose(infer(model, prior, seen), [[0.9, 0.1], [0.1, 0.9]])
    decision, plain = decide(model, prior, torch.tensor([[1], [0]]), seen), decide(model, prior, [1, 0], [0, 1])
    torch.testing.assert_close(vars(decision), vars(plain))


@pytest.mark.parametrize("seen", [[[0], [1], [1]], [[0, 1], [1, 0]], [[0.5], [1.0]], [0], boxed(D, D)])
def test_an_observation_of_another_size_is_still_refused(seen):
    model = GenerativeModel(A, B)
    with pytest.raises(InputError, match="observation"):
        infer(model, model.initial_belief(2), seen)


def test_a_sequence_may_keep_its_axis_of_modalities():
    model, seen, taken = GenerativeModel(A, B), np.array([[0, 1, 1], [1, 1, 0]]), np.array([[0, 1], [1, 1]])
    plain = filter_sequence(model, seen, taken).belief
    assert torch.equal(filter_sequence(model, seen[..., None], taken[..., None]).belief, plain)
    assert torch.equal(filter_sequence(model, boxed(seen), taken).belief, plain)


def test_object_arrays_hold_one_entry_for_each_factor_or_modality():
    likelihoods, transitions = [A, np.eye(3)], [B, np.eye(3)[..., None]]
    model = GenerativeModel(boxed(*likelihoods), boxed(*transitions), boxed(C, np.zeros(3)), A_dependencies=[[0], [1]])
    assert (model.states, model.dtype) == ((2, 3), torch.float64)
    for seen in (boxed(1, 2), boxed(np.eye(2)[1], np.eye(3)[2]), [np.array([1.0]), np.array([2.0])]):
        posterior = infer(model, boxed(D, np.full(3, 1 / 3)), seen)
        np.testing.assert_allclose(posterior, [0.1, 0.9, 0, 0, 1], atol=1e-12)
    counts = Dirichlet(model, a=boxed(np.ones((2, 2)), np.ones((3, 3)))).update(boxed(1, 2), posterior)
    np.testing.assert_allclose(counts.a[0], [[1, 1], [1.1, 1.9]])


def test_one_factor_in_an_object_array_is_no_batch():
    posterior = infer(GenerativeModel(boxed(A), boxed(B)), boxed(D), [1])
    assert posterior.tolist() == pytest.approx([0.1, 0.9])


@pytest.mark.parametrize("seen", [[1], (1,), np.array([[1]]), boxed(1), [np.array([1])]])
def test_a_runtime_takes_them_too(seen):
    matrices = {"A": A, "B": B, "C": C, "D": D}
    runtime = AgentRuntime({name: boxed(array) for name, array in matrices.items()})
    assert runtime.step(seen) == AgentRuntime(matrices).step(1)
    assert free_energy(boxed(D), seen, boxed(A), None, boxed(D)) == free_energy(D, 1, A, None, D)
