import json
from dataclasses import replace
from itertools import combinations

import pytest
import torch
from torch.nn.functional import one_hot
from torch.utils._pytree import tree_leaves

from tensegra.batches import take
from tensegra.cli import main
from tensegra.envs.traversal import TraversalConfig, TraversalTask, Walker, WalkerConfig
from tensegra.envs.traversal.task import TraversalPrediction
from tensegra.errors import InputError
from tensegra.rollout import Episodes, Split, evaluate

TASK = TraversalTask()
ARMS = {
    "mixed": {"write": "mixed", "grounding": "mixed"},
    "key_write": {"write": "keys", "grounding": "mixed"},
    "identity_only": {"write": "keys"},
    "pointer": {},
    "graph_input": {"graph": "input", "write": "keys"},
    "no_graph": {"graph": "none", "write": "keys"},
}


def walker(**options):
    torch.manual_seed(0)
    return Walker(TASK.spec, WalkerConfig(**options))


def tensors(nest):
    return [leaf for leaf in tree_leaves(nest) if isinstance(leaf, torch.Tensor)]


def test_the_targets_are_what_following_the_public_inputs_gives():
    examples = TASK.examples(Episodes.range(24))
    inputs, targets, adjacency = examples.inputs, examples.targets, examples.inputs.graph.dense()
    assert set((inputs.relations >= 0).sum(1).tolist()) == {1, 2, 3, 4}
    for row in range(24):
        entities, tokens = inputs.graph.keys[row].tolist(), inputs.keys[row].tolist()
        assert targets.entity[row].tolist() == [entities.index(key) if key in entities else 16 for key in tokens]
        node = entities.index(inputs.start[row].tolist())
        for hop, relation in enumerate(inputs.relations[row].tolist()):
            if relation >= 0:
                assert targets.left[row, hop] == node
                node = adjacency[row, relation, node].nonzero().item()
                assert targets.reached[row, hop] == tokens.index(entities[node])
        assert targets.payload[row] == inputs.payloads[row, tokens.index(entities[node])]


def test_neither_merging_paths_nor_a_common_payload_gives_a_short_cut():
    examples = TASK.examples(Episodes.range(8))
    assert (examples.inputs.graph.dense().sum(-2) == 1).all()
    real = examples.inputs.payloads[examples.targets.entity < 16].view(8, 16)
    assert (one_hot(real).sum(1) == 2).all()
    torch.testing.assert_close(examples.inputs.keys.norm(dim=-1), torch.ones(8, 20))


def test_an_episode_depends_on_its_own_index_and_split_alone():
    whole, rows = TASK.examples(Episodes.range(6)), torch.tensor([4, 1])
    torch.testing.assert_close(tensors(TASK.examples(Episodes(0, Split.HELD_OUT, rows))), tensors(take(whole, rows)))
    assert not torch.isin(whole.inputs.start, TASK.examples(Episodes.range(6, split=Split.TRAIN)).inputs.keys).any()


@pytest.mark.parametrize("arm", ARMS)
def test_a_walk_ignores_the_targets_and_the_order_of_the_memory(arm):
    examples, agent = TASK.examples(Episodes.range(4)), walker(**ARMS[arm])
    before = agent.predict(examples.inputs)
    for target in tensors(examples.targets):
        target.random_(8)
    inputs, order = examples.inputs, torch.randperm(20)
    after = agent.predict(replace(inputs, keys=inputs.keys[:, order], payloads=inputs.payloads[:, order]))
    torch.testing.assert_close(after.payload, before.payload, atol=1e-3, rtol=0)
    torch.testing.assert_close(after.reads, before.reads[..., order], atol=1e-3, rtol=0)


@pytest.mark.parametrize("arm", ARMS)
def test_only_the_arm_with_no_graph_ignores_the_edges(arm):
    inputs, agent = TASK.examples(Episodes.range(4)).inputs, walker(**ARMS[arm])
    rewired = replace(inputs, graph=replace(inputs.graph, target=(inputs.graph.target + 1) % 16))
    assert torch.equal(agent.predict(inputs).reads, agent.predict(rewired).reads) == (arm == "no_graph")


def test_arms_of_one_seed_start_alike_in_all_that_they_share():
    for one, other in combinations([walker(**options).state_dict() for options in ARMS.values()], 2):
        assert len(one.keys() & other.keys()) >= 18
        assert all(torch.equal(one[name], other[name]) for name in one.keys() & other.keys())


def test_scores_count_only_the_hops_that_were_asked_for():
    targets = TASK.examples(Episodes.range(32)).targets
    read = targets.reached.clamp(min=0)
    read[:, 1] = (read[:, 1] + 1) % 20
    scores = TASK.scores(TraversalPrediction(99.0 * one_hot(targets.payload, 8), one_hot(read, 20).float()), targets)
    hops = (targets.reached >= 0).sum(1)
    assert scores["success"].all()
    assert (scores["utility"] == 1).all()
    assert torch.equal(scores["exact"], hops == 1)
    torch.testing.assert_close(scores["binding"], torch.where(hops == 1, 1, 1 - 1 / hops))
    assert torch.equal(scores["binding/4"].isnan(), hops < 4)


def test_without_labels_the_payload_is_the_only_loss():
    examples = TASK.examples(Episodes.range(2))
    walk = walker().predict(examples.inputs)
    assert set(TraversalTask(TraversalConfig(labels=False)).losses(walk, examples.targets)) == {"payload"}
    assert set(TASK.losses(walk, examples.targets)) == {"payload", "read", "state", "tokens"}


def test_only_the_aligned_start_binds_before_training():
    random, aligned = (evaluate(TASK, walker(aligned=start), Episodes.range(128)) for start in (False, True))
    assert random["binding"].mean() < 0.12
    assert random["success"].mean() < 0.22
    assert aligned["binding"].mean() > 0.95


def test_a_pointer_learns_from_random_weights_and_goes_further_than_it_trained(tmp_path):
    line = "train env=traversal agent=walker env.hops=2 trainer.steps=60 episodes=2"
    assert main([*line.split(), f"out={tmp_path}"]) == 0
    assert "the node at each hop" in json.loads((tmp_path / "summary.json").read_text())["contract"]["supervision"]
    far = TraversalTask(TraversalConfig(nodes=48, hops=16))
    assert evaluate(far, Walker.from_pretrained(tmp_path), Episodes.range(32))["success"].mean() > 0.9


@pytest.mark.parametrize(
    ("schema", "options", "message"),
    [
        (TraversalConfig, {"hops": (4, 1)}, "a range in order"),
        (TraversalConfig, {"nodes": 10**6}, "nodes must be between 2 and 2,048"),
        (WalkerConfig, {"graph": "none"}, "write=pointer needs graph=bias"),
        (WalkerConfig, {"graph": "input", "write": "keys", "aligned": True}, "grounds nothing"),
    ],
)
def test_impossible_settings_are_refused(schema, options, message):
    with pytest.raises(InputError, match=message):
        schema(**options)
