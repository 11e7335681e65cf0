"""`EdgeAttention` against PyG's `TransformerConv`, forward and backward, and what its kernel gives the main job.

Run `python benchmarks/edges.py` for the headline, `--table` for every shape and variant, `--threads 2` for two threads
(by wall time, so on an idle machine), or `--agents` for training and rollouts with the kernel and without.

Like for like: both layers have width 64 and 4 heads, every head reads every edge, and each has four projections of that
width: q, k and v, and then our output or their skip. Both start from the same unsorted `edge_index` of a uniformly
random graph, so our time includes building the graph, `lift_edges` with its sort, and `plan`. An agent does those once
for many calls, which is the figure "planned". Gradients reach the input and every parameter. Under `sum` and `max`
PyG still weights by a softmax, where we use a sigmoid. We project edge features twice, for keys and for values, and PyG
once. The limit is PyG's time over that of our projections alone, which no kernel for edges can pass.

Parallel edges stay apart, as in PyG. Without features, `lift_edges` would merge them, and take about 40% longer.
"""

import sys
import time
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import product
from statistics import geometric_mean
from unittest.mock import patch

import torch
from harness import Row, console, mebibytes, peak_bytes, prepare, race, show
from torch_geometric.nn import TransformerConv

from tensegra.agents import WorkspaceAgent
from tensegra.attention import EdgeAttention, IndexBinding, RuntimeGraph, layers, lift_edges, paths
from tensegra.attention.edge_list import AGGREGATIONS
from tensegra.devices import configure_cpu
from tensegra.envs.algorithms import AlgorithmsConfig, AlgorithmsEnv
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.rollout import Episodes, Split, evaluate
from tensegra.runs import load_checkpoint
from tensegra.training import Imitation

WIDTH, HEADS, FEATURES = 64, 4, 8
SHAPES = [(3_000, 7_000), (3_000, 25_000), (6_000, 14_000), (6_000, 50_000), (12_000, 28_000), (12_000, 100_000)]


def contenders(nodes, edges, aggregation="softmax", features=0):
    x, pull = torch.randn(nodes, WIDTH, requires_grad=True), torch.randn(nodes, WIDTH)
    index, on_edge = torch.randint(nodes, (2, edges)), torch.randn(edges, features)
    options = {"length_scaled": False, "strength": 0.0, "edge_features": features, "aggregation": aggregation}
    ours = EdgeAttention(WIDTH, HEADS, 1, dedicated=False, sink=False, **options)
    aggr = "max" if aggregation == "max" else "add"
    peer = TransformerConv(WIDTH, WIDTH // HEADS, HEADS, edge_dim=features or None, aggr=aggr)
    reversed_index = index.flip(0)  # Our source reads its target, and PyG's target reads its source.

    def plan():
        graph = RuntimeGraph.from_edge_index(index, x.new_empty(nodes, 0))
        own = IndexBinding(torch.arange(nodes).view(1, -1, 1), torch.ones(1, nodes, 1))
        return ours.plan(lift_edges(graph, own, own, on_edge[None]))

    def theirs():
        return peer(x, reversed_index, on_edge if features else None)

    def both_ways(layer, out, pull=pull):
        torch.autograd.grad(out, [x, *layer.parameters()], pull.view_as(out), allow_unused=True)

    planned, wide = plan(), torch.randn(nodes, 3 * WIDTH)
    if aggregation == "softmax":
        copy_weights(peer, ours)
        with torch.no_grad():
            torch.testing.assert_close(ours(x[None], planned)[0], theirs() - peer.lin_skip(x), atol=1e-4, rtol=1e-4)
    return {
        "ours": lambda: both_ways(ours, ours(x[None], plan())),
        "planned": lambda: both_ways(ours, ours(x[None], planned)),
        "limit": lambda: (both_ways(ours, ours.qkv(x), wide), both_ways(ours, ours.output(x))),
        "PyG": lambda: both_ways(peer, theirs()),
    }


@torch.no_grad()
def copy_weights(peer, ours):
    def by_head(*parts):
        return torch.stack([part.unflatten(0, (HEADS, -1)) for part in parts], 1).flatten(0, 2)

    qkv = peer.lin_query, peer.lin_key, peer.lin_value
    ours.qkv.weight.copy_(by_head(*(part.weight for part in qkv)))
    ours.qkv.bias.copy_(by_head(*(part.bias for part in qkv)))
    ours.output.weight.copy_(torch.eye(WIDTH))
    if ours.edge is not None:
        ours.edge.weight.copy_(by_head(peer.lin_edge.weight, peer.lin_edge.weight))


def variant(aggregation, features, *, verbose=False) -> Iterator[Row]:
    threads, ratios = torch.get_num_threads(), {"ours": [], "planned": [], "limit": []}
    name = f"Edges over PyG ({aggregation}, {features} features, {threads} thread{'s' * (threads > 1)})"
    for shape in SHAPES:
        work = contenders(*shape, aggregation, features)
        times = race(work, 0, rounds=5, clock=time.process_time if threads == 1 else time.perf_counter)
        for side, found in ratios.items():
            found.append(times.ratio("PyG", side))
        if verbose:
            each = ", ".join(f"{side} {1e3 * times[side]:.1f} ms ({ratios[side][-1]:.2f}×)" for side in ratios)
            console.print(f"{aggregation}, {features} features, {shape}: PyG {1e3 * times['PyG']:.1f} ms, {each}")
    peaks = {"peak": peak_bytes(work["ours"]), "baseline_peak": peak_bytes(work["PyG"])}
    if verbose:
        console.print("peak MiB at the largest shape:", *map(mebibytes, peaks.values()))
    yield Row(f"{name}: mean", geometric_mean(ratios["ours"]), at_least=2, **peaks)
    yield Row(f"{name}: worst", min(ratios["ours"]), at_least=1.3)
    yield Row(f"{name}: planned, mean", geometric_mean(ratios["planned"]))
    yield Row(f"{name}: limit, mean", geometric_mean(ratios["limit"]))


def without_kernels(work):
    with ExitStack() as stack:
        for module in (layers, paths):
            stack.enter_context(patch.object(module, "has_kernel", lambda x: False))
        work()


def agents() -> Iterator[Row]:
    """The same episodes with and without. No update is applied, so that they stay the same."""
    program, long = ProgramEnv(), ProgramEnv(ProgramConfig(executed=160))
    shipped = load_checkpoint("builtin:program").agent
    batch = Episodes.range(32, split=Split.TRAIN, start=program.config.curriculum)
    learner, player = shipped(program).train(), shipped(long)
    graphs = AlgorithmsEnv(AlgorithmsConfig(examples=20, nodes=1600, max_steps=8))
    untrained = WorkspaceAgent(graphs.spec).eval()
    cases = {
        "a training update on programs": lambda: Imitation().update(
            program, learner, batch, None, 1.0, torch.Tensor.backward
        ),
        "a rollout of 4 programs of 160 operations": partial(evaluate, long, player, Episodes.range(4)),
        "8 microsteps on 3 graphs of 1,600 nodes": partial(evaluate, graphs, untrained, Episodes.range(3)),
    }
    for name, work in cases.items():
        times = race({"with": work, "without": partial(without_kernels, work)}, rounds=3, clock=time.thread_time)
        yield Row(f"Edge kernels: {name} ({1e3 * times['with']:.0f} ms)", times.ratio("without", "with"))


def headline() -> Iterator[Row]:
    configure_cpu(1)
    yield from variant("softmax", 0)
    yield from variant("max", FEATURES)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("--table", action="store_true", help="each aggregation, with and without features")
    parser.add_argument("--agents", action="store_true", help="training and rollouts, with the kernels and without")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    prepare()
    configure_cpu(options.threads)
    variants = product(AGGREGATIONS, (0, FEATURES)) if options.table else [("softmax", 0), ("max", FEATURES)]
    rows = agents() if options.agents else (row for one in variants for row in variant(*one, verbose=True))
    sys.exit(show([*rows]))
