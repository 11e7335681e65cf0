"""Attention that follows a graph supplied at run time.

A `RuntimeGraph` relates entities, and `Grounding` binds tokens to them. With few entities, dense bindings bias
`structural_attention`. With many, `lift_edges` lists the related pairs of tokens, and `edge_attention` and
`EdgePointer` work on that list alone. `reference_attention` and `DensePointer` are their plain twins.
"""

from tensegra.attention.edge_list import EdgePlan, edge_attention, plan_edges
from tensegra.attention.graph import RuntimeGraph
from tensegra.attention.grounding import Grounding, IndexBinding
from tensegra.attention.layers import EdgeAttention, StructuralAttention
from tensegra.attention.lifting import TokenEdges, lift_edges
from tensegra.attention.pointers import DensePointer, EdgePointer
from tensegra.attention.structural import reference_attention, structural_attention

__all__ = [
    "DensePointer",
    "EdgeAttention",
    "EdgePlan",
    "EdgePointer",
    "Grounding",
    "IndexBinding",
    "RuntimeGraph",
    "StructuralAttention",
    "TokenEdges",
    "edge_attention",
    "lift_edges",
    "plan_edges",
    "reference_attention",
    "structural_attention",
]
