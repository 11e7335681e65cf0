"""The heads audit in a biased pretrained model, whose rows are the tokens of texts of several lengths."""

import networkx as nx
import pytest
import torch

import tensegra
from tensegra.agents import WorkspaceAgent, WorkspaceConfig
from tensegra.problems import Problem, ProblemEnv


def example(number):
    graph = nx.DiGraph([(0, 1)], text=f"{7**number} pears")
    graph.nodes[0].update(span=[0, 1], label=float(number) + 0.5)
    graph.nodes[1].update(span=[len(str(7**number)) + 1, len(str(7**number)) + 6])
    return graph


@pytest.mark.parametrize("method", ["mean", "resample"])
def test_each_head_changes_the_score_by_the_same_whatever_the_padding(folder, method):
    env = ProblemEnv(Problem(train=[example(n) for n in range(4, 9)], test=[example(n) for n in range(4)]), max_steps=1)
    options = {"model": folder("roberta"), "biased": 1, "reader": 1, "precision": "float32"}
    agent = WorkspaceAgent(env.spec, WorkspaceConfig(width=8, perception=options))
    choice = {"method": method, "sites": ["*.layer.3", "*.reader"], "heads": [1]}
    whole, apart = (tensegra.audit("heads", env, agent, batch_size=n, **choice).findings.records for n in (4, 1))
    torch.testing.assert_close(whole, apart, equal_nan=True, atol=1e-5, rtol=1e-5)
    intact, *ablated = (columns["utility"] for columns in whole.values())
    assert [(utility - intact).abs().max() > 1e-5 for utility in ablated] == [True, True]
