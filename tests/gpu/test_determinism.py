"""What CUDA would refuse under `torch.use_deterministic_algorithms`. The simulated device refuses it in every test."""

import pytest
import torch

from tensegra.attention import EdgeAttention, IndexBinding, RuntimeGraph, lift_edges
from tensegra.batches import move
from tensegra.envs.chains import ChainsTask
from tensegra.envs.chains.task import ChainsPrediction
from tensegra.envs.probe import ProbeEnv
from tensegra.envs.traversal import TraversalTask, Walker
from tensegra.experiments.composition import PlannerAgent
from tensegra.rollout import Episodes


@pytest.fixture(autouse=True)
def deterministic(monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def test_the_weights_of_edges(accelerator):
    graph = RuntimeGraph.from_dense(torch.ones(1, 1, 3, 3), torch.randn(1, 3, 2), relation_names=("next",))
    binding = IndexBinding(torch.arange(3).view(1, 3, 1), torch.ones(1, 3, 1))
    layer, x = EdgeAttention(4, 2, 1), torch.randn(1, 3, 4)
    expected = layer.weights(x, layer.plan(lift_edges(graph, binding, binding)))
    x, graph, entity, weight = move((x, graph, binding.entity, binding.weight), accelerator.device)
    binding = IndexBinding(entity, weight)
    found = layer.to(accelerator.device).weights(x, layer.plan(lift_edges(graph, binding, binding)))
    found.sum().backward()
    torch.testing.assert_close(found.cpu(), expected)


def test_the_planners_median(accelerator):
    model = PlannerAgent(ProbeEnv()).model
    median = model.reference.normal_().median(0).values
    assert not model.to(accelerator.device).standardised(median.to(accelerator.device)).any()


def test_the_losses_of_a_traversal(accelerator):
    task = TraversalTask()
    examples = task.examples(Episodes.range(2))
    walk = Walker(task.spec).predict(examples.inputs)
    expected, found = (
        task.losses(walk, examples.targets),
        task.losses(*move((walk, examples.targets), accelerator.device)),
    )
    assert len(found) > 1
    torch.testing.assert_close(found, expected, check_device=False)


def test_the_loss_of_a_chain(accelerator):
    task = ChainsTask()
    solution = task.examples(Episodes.range(2)).targets
    people = solution.successor.shape[1]
    walk = ChainsPrediction(people=solution.chain[:, 1:], logits=torch.zeros(2, task.config.hops, people))
    loss = task.losses(*move((walk, solution), accelerator.device))["hop"]
    assert loss.item() == pytest.approx(torch.tensor(people).log().item())
