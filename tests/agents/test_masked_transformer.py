from dataclasses import replace

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from tensegra import InputError
from tensegra.agents import MaskedTransformerAgent, MaskedTransformerConfig, check_parts
from tensegra.attention import align_grounding
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.rollout import Episodes
from tensegra.workspace import Scope
from tensegra.workspace.grounding import token_edges

ENV = ProgramEnv(ProgramConfig(operations=(2, 5)))


def test_its_blocks_are_those_of_a_transformer_under_a_dense_mask():
    torch.manual_seed(0)
    agent, shown = MaskedTransformerAgent(ENV.spec), ENV.observe(ENV.reset(Episodes.range(3)))
    align_grounding(agent.grounding.grounding)
    edges = token_edges(shown, agent.grounding(shown, None, None), inverses=True)
    mask = (edges.dense() != 0) | torch.eye(edges.tokens, dtype=torch.bool)
    assert len(edges.query) > 20
    rows = expected = torch.randn(*shown.present.shape, 48, requires_grad=True)
    for block in agent.attention.blocks:
        q, k, v = block.attention.qkv(block.norm(expected)).unflatten(-1, (6, 3, -1)).permute(3, 0, 2, 1, 4)
        read = scaled_dot_product_attention(q, k, v, mask)
        expected = expected + block.attention.output(read.transpose(1, 2).flatten(2))
        expected = expected + block.feed_forward(expected)
    found = agent.attention(rows, agent.attention.prepare(rows, Scope(shown.present, edges), None))
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(output.square().mean(), rows) for output in (found, expected)))


def test_it_passes_the_checks_on_parts_and_is_saved_with_its_grounding(tmp_path):
    config = MaskedTransformerConfig(depth=3, grounding={"_target_": "Regrounding", "hard": True})
    agent = MaskedTransformerAgent(ENV.spec, config)
    check_parts(ENV, agent)
    agent.save_pretrained(tmp_path / "agent")
    loaded = MaskedTransformerAgent.from_pretrained(tmp_path / "agent")
    assert loaded.grounding.hard
    torch.testing.assert_close(loaded.state_dict(), agent.state_dict())


def test_it_needs_a_graph():
    with pytest.raises(InputError, match="no graph"):
        MaskedTransformerAgent(replace(ENV.spec, relations=()))
