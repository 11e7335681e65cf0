import networkx as nx
import pytest
import torch
from scipy.stats import chisquare

from tensegra.batches import take
from tensegra.envs.chains import ChainsConfig, ChainsTask
from tensegra.envs.chains.task import ChainsPrediction, ChainsTargets
from tensegra.errors import InputError
from tensegra.rollout import Episodes, Split


def examples(count, split=Split.HELD_OUT, **config):
    made = ChainsTask(ChainsConfig(**config)).examples(Episodes.range(count, split=split))
    return made.inputs, made.targets


def paths(edges):
    graph = nx.DiGraph(edges.tolist())
    return {head: list(nx.dfs_preorder_nodes(graph, head)) for head in graph if not graph.in_degree(head)}


def test_the_edges_are_single_hops_of_equally_long_disjoint_chains():
    question, solution = examples(20, hops=4, chains=3)
    assert question.edges.shape == (20, 12, 2)
    for row in range(20):
        found = paths(question.edges[row])
        assert [len(path) for path in found.values()] == [5, 5, 5]
        assert found[int(question.start[row])] == solution.chain[row].tolist()
        following = dict(question.edges[row].tolist())
        assert solution.successor[row].tolist() == [following.get(person, -1) for person in range(15)]
        assert len(question.names[row].unique()) == 15


def test_no_order_gives_the_chain_away():
    question, solution = examples(2000)
    first_edge = (question.edges[..., 0] == question.start[:, None]).int().argmax(1)
    alphabetical = question.names.argsort(1).argsort(1).gather(1, solution.chain)
    for places, count in [(first_edge, 6), (solution.chain[:, -1], 8), (alphabetical[:, -1], 8)]:
        assert chisquare(places.bincount(minlength=count)).pvalue > 0.001
    assert chisquare(((solution.chain[:, 1] - question.start) % 8).bincount()[1:]).pvalue > 0.001


def test_the_controls_change_the_edges_alone_and_leave_chance():
    question, solution = examples(700)
    permuted, withheld = examples(700, edges="permuted"), examples(700, edges="withheld")
    for other, answer in (permuted, withheld):
        torch.testing.assert_close((other.names, other.start), (question.names, question.start))
        torch.testing.assert_close(vars(answer), vars(solution))
    assert withheld[0].edges.numel() == 0
    walks = torch.tensor([paths(e)[int(start)] for e, start in zip(permuted[0].edges, question.start, strict=True)])
    assert (walks == solution.chain).float().mean(0)[1:].tolist() == pytest.approx([1 / 7] * 3, abs=0.04)


def test_an_episode_stands_alone_and_evaluation_has_names_of_its_own():
    alone = ChainsTask().examples(Episodes.range(1, start=5))
    torch.testing.assert_close(vars(alone.inputs), vars(take(examples(8)[0], torch.tensor([5]))))
    trained, tested = (set(examples(200, split)[0].names.flatten().tolist()) for split in (Split.TRAIN, Split.HELD_OUT))
    assert len(trained) == len(tested) > 100
    assert not trained & tested


def test_scores_and_loss_follow_the_walk_that_was_taken():
    solution = ChainsTargets(torch.tensor([[0, 1, 2]] * 3), torch.tensor([[1, 2, -1, 4, 5, -1]] * 3))
    walk = ChainsPrediction(torch.tensor([[1, 2], [3, 2], [5, 0]]), torch.randn(3, 2, 6))
    scores = {name: x.tolist() for name, x in ChainsTask().scores(walk, solution).items()}
    assert scores == {"success": [1, 0, 0], "answer": [1, 1, 0], "first_hop": [1, 0, 0], "utility": [1, 0, 0]}
    judged = walk.logits.log_softmax(-1)[[0, 0, 1, 1, 2], [0, 1, 0, 1, 0], [1, 2, 1, 4, 1]]
    torch.testing.assert_close(ChainsTask().losses(walk, solution)["hop"], -judged.mean())


@pytest.mark.parametrize("config", [{"hops": 0}, {"chains": 1}, {"hops": 100}])
def test_impossible_sizes_are_refused(config):
    with pytest.raises(InputError, match="must be at"):
        ChainsConfig(**config)
