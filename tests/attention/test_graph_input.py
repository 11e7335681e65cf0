import pytest
import torch
from torch.nn.functional import normalize

from tensegra.attention import GraphInput, RuntimeGraph
from tensegra.errors import InputError


@pytest.fixture
def chain():
    return RuntimeGraph.from_edge_index(torch.tensor([[0, 1], [1, 2]]), torch.randn(3, 8))


def test_a_token_carries_the_code_of_the_entity_that_it_reads(chain):
    layer, stranger = GraphInput(8, 1, 32), torch.randn(1, 1, 8)
    features = layer.describe(torch.cat([chain.keys[:, [2, 0, 1]], stranger], 1), chain)
    own, read, match = features[0].split([8, 8, 1], -1)
    torch.testing.assert_close(read[:3], torch.stack([torch.zeros(8), own[2], own[0]]))
    nearest = (normalize(chain.keys[0], dim=-1) @ normalize(stranger[0, 0], dim=0)).max().item()
    torch.testing.assert_close(match[:, 0], torch.tensor([1, 1, 1, nearest]))
    assert layer(features).shape == (1, 4, 32)


def test_a_graph_with_other_relations_is_refused(chain):
    with pytest.raises(InputError, match="must have 1 relations, but has 2"):
        GraphInput(8, 1, 32).describe(chain.keys, chain.with_inverses())
