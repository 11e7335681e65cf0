"""Attention that follows a graph supplied at run time.

A `RuntimeGraph` relates entities, and `Grounding` binds tokens to them. With few entities, dense bindings bias
`structural_attention`. With many, `lift_edges` lists the related pairs of tokens, and `edge_attention` and
`EdgePointer` work on that list alone. `reference_attention` and `DensePointer` are their plain twins.

For a recurrent state, `IdentityGrounding`, `key_write` and `pointer_write` keep identity apart from content.
`GraphInput` is the control for all of these: it gives plain attention the same graph as features.
"""

from tensegra.attention.edge_list import EdgePlan, TokenEdges, lift_edges, plan_edges
from tensegra.attention.edge_operator import edge_attention
from tensegra.attention.graph import RuntimeGraph
from tensegra.attention.graph_input import GraphInput
from tensegra.attention.grounding import Grounding, IndexBinding
from tensegra.attention.identity import IdentityGrounding, align_grounding, key_write, pointer_write
from tensegra.attention.layers import EdgeAttention, StructuralAttention
from tensegra.attention.pointers import DensePointer, EdgePointer
from tensegra.attention.structural import reference_attention, structural_attention

__all__ = [
    "DensePointer",
    "EdgeAttention",
    "EdgePlan",
    "EdgePointer",
    "GraphInput",
    "Grounding",
    "IdentityGrounding",
    "IndexBinding",
    "RuntimeGraph",
    "StructuralAttention",
    "TokenEdges",
    "align_grounding",
    "edge_attention",
    "key_write",
    "lift_edges",
    "plan_edges",
    "pointer_write",
    "reference_attention",
    "structural_attention",
]
