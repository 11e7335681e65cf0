"""SALSA-CLRS's three families of connected graphs, and each algorithm's tree of parents from a classical solver."""

import math
from collections.abc import Callable

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph, csr_matrix
from scipy.spatial import Delaunay

from tensegra.problems import Example

Weights = NDArray[np.float64]
Edges = NDArray[np.int64]
"""[2, edge]: each undirected edge once."""


def erdos_renyi(nodes: int, rng: np.random.Generator) -> Edges:
    """The density is drawn once, and the graph until it is connected. Below 16 nodes, the density is that of 16."""
    scale, pairs = max(nodes, 16), nodes * (nodes - 1) // 2
    density = rng.uniform(1, 3) * math.log(scale) / scale
    while True:
        # Pair number high * (high - 1) / 2 + low joins low to high, so the cost follows the edges and not the pairs.
        chosen = rng.choice(pairs, rng.binomial(pairs, density), replace=False)
        high = ((1 + np.sqrt(1 + 8 * chosen)) // 2).astype(np.int64)
        edges = np.stack([chosen - high * (high - 1) // 2, high])
        # That no node is alone is far cheaper to test.
        if np.bincount(edges.ravel(), minlength=nodes).all() and min(_breadth_first(edges, nodes, 0)) >= 0:
            return edges


def watts_strogatz(nodes: int, rng: np.random.Generator) -> Edges:
    """A ring with 4, 6 or 8 neighbours a node, of whose edges 5% to 20% are rewired."""
    degree, rewired = int(rng.choice([4, 6, 8])), rng.uniform(0.05, 0.2)
    return np.array(
        list(nx.connected_watts_strogatz_graph(nodes, degree, rewired, seed=int(rng.integers(2**63))).edges)
    ).T


def delaunay(nodes: int, rng: np.random.Generator) -> Edges:
    """The triangulation of uniform points in the unit square."""
    starts, neighbours = Delaunay(rng.random((nodes, 2))).vertex_neighbor_vertices
    edges = np.stack([np.repeat(np.arange(nodes), np.diff(starts)), neighbours])
    return edges.compress(edges[0] < edges[1], axis=1)


def bfs(edges: Edges, weights: Weights, nodes: int, source: int) -> list[int]:
    """Of a node's neighbours that are one step nearer to the source, the lowest is its parent."""
    return _breadth_first(edges, nodes, source)


def dijkstra(edges: Edges, weights: Weights, nodes: int, source: int) -> list[int]:
    """The tree of shortest paths."""
    graph = csr_matrix((weights, edges), (nodes, nodes))
    parents: list[int] = csgraph.dijkstra(graph, directed=False, indices=source, return_predecessors=True)[1].tolist()
    return parents


def prim(edges: Edges, weights: Weights, nodes: int, source: int) -> list[int]:
    """The minimum spanning tree, rooted at the source."""
    tree = csgraph.minimum_spanning_tree(csr_matrix((weights, edges), (nodes, nodes)))
    return _breadth_first(np.stack(tree.nonzero()), nodes, source)


def _breadth_first(edges: Edges, nodes: int, source: int) -> list[int]:
    """Each node's lowest parent; -1 if it is not reached. On graphs of training size, SciPy's set-up costs far more."""
    neighbours: list[list[int]] = [[] for _ in range(nodes)]
    for one, other in zip(*edges.tolist(), strict=True):
        neighbours[one].append(other)
        neighbours[other].append(one)
    parents, frontier = [-1] * nodes, [source]
    parents[source] = source
    while frontier:
        reached = []
        for node in sorted(frontier):
            for other in neighbours[node]:
                if parents[other] < 0:
                    parents[other] = node
                    reached.append(other)
        frontier = reached
    return parents


FAMILIES: dict[str, Callable[[int, np.random.Generator], Edges]] = {
    "er": erdos_renyi,
    "ws": watts_strogatz,
    "delaunay": delaunay,
}
ALGORITHMS = {"bfs": bfs, "dijkstra": dijkstra, "prim": prim}


def draw(algorithm: str, family: str, nodes: int, rng: np.random.Generator, origin: str) -> Example:
    """One graph with a random source. Its edges have weights, except for BFS, and every node's parent is scored."""
    edges = FAMILIES[family](nodes, rng)
    weights, source = np.sqrt(rng.random(edges.shape).prod(0) + 1e-3), int(rng.integers(nodes))
    both = np.concatenate([edges, edges[::-1]], 1).astype(np.int32)
    order = np.lexsort(both[::-1])
    parents = ALGORITHMS[algorithm](edges, weights, nodes, source)
    parents[source] = source
    return Example(
        origin=origin,
        ids=range(nodes),
        symbols=["source" if node == source else "node" for node in range(nodes)],
        values=[0.0 if node == source else None for node in range(nodes)],
        features=np.zeros((nodes, 0), np.float32),
        source=both[0, order],
        target=both[1, order],
        relations=[""] * len(order),
        edge_values=[None] * len(order) if algorithm == "bfs" else weights[order % len(weights)].tolist(),
        edge_features=np.zeros((len(order), 0), np.float32),
        parents=dict(enumerate(parents)),
    )
