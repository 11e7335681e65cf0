import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tensegra.attention import IndexBinding, RuntimeGraph


@pytest.fixture
def assert_twins():
    """Compare two results, and their gradients along one random direction."""

    def compare(fast, plain, leaves):
        torch.testing.assert_close(fast, plain)
        direction = torch.randn_like(plain)
        ours, theirs = (torch.autograd.grad(x, leaves, direction, retain_graph=True) for x in (fast, plain))
        assert all(gradient.isfinite().all() for gradient in ours)
        torch.testing.assert_close(ours, theirs)

    return compare


@pytest.fixture
def largest_tensor():
    """A context that records the most bytes behind any tensor made in it, backward passes included."""

    class Largest(TorchDispatchMode):
        bytes = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            sizes = [x.untyped_storage().nbytes() for x in tree_leaves(result) if isinstance(x, torch.Tensor)]
            self.bytes = max([self.bytes, *sizes])
            return result

    return Largest


@pytest.fixture
def sparse_case():
    """A graph and two bindings with absent entities, parallel edges, loops, shared entities and empty slots."""

    def build(batch=2, tokens=9, entities=6, edges=12, k=2):
        def weights(*shape):
            free = torch.rand(*shape, dtype=torch.double).add(0.1).requires_grad_()
            leaves.append(free)
            return free * (torch.rand(*shape) < 0.75)

        leaves = []
        source, target = torch.randint(entities, (2, batch, edges))
        graph = RuntimeGraph(
            keys=torch.randn(batch, entities, 4, dtype=torch.double),
            present=torch.rand(batch, entities) < 0.85,
            identities=torch.arange(entities).repeat(batch, 1),
            source=source,
            target=target,
            relation=torch.randint(3, (batch, edges)),
            weight=weights(batch, edges) * torch.randn(batch, edges).sign(),
            relation_names=("a", "b", "c"),
        )
        query, key = (
            IndexBinding(torch.randint(entities, (batch, tokens, k)), weights(batch, tokens, k)) for _ in range(2)
        )
        return graph, query, key, leaves

    return build
