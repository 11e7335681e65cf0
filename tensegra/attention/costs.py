"""The rule that picks the cheapest way to compute softmax(Q Kᵀ / √d + Σ_r λ_hr P_q A_r P_kᵀ) V on the CPU.

The sum over relations can be taken at three places: over `A_r`, over `P_q A_r`, or over the whole bias. After either of
the first two, the bias can be folded into more channels of Q and K. That widens the products, but the logits need never
exist. A form's cost is its multiplications, and a price for each number that it writes out and reads back.
"""

from enum import Enum, auto
from functools import lru_cache

from tensegra.attention.tiled import TILE_KEYS, TILE_QUERIES

# The price of a number, in multiplications: in a tensor of at most CACHE numbers, and in a larger one.
NEAR, FAR, CACHE = 8, 32, 2**21
# The fixed prices of one tensor operation, and of one head in PyTorch's kernel.
OPERATION, KERNEL = 2**17, 2**13
# Logits are held only up to this many times the size of the folded queries, so memory stays linear in tokens.
MOST_HELD = 16


class Form(Enum):
    BY_RELATION = auto()
    """Whole logits, from one bias a relation, which the heads share."""
    BY_HEAD = auto()
    """Whole logits, from one bias a head."""
    MASKED = auto()
    """One bias a head, as the mask of PyTorch's kernel. That has no backward pass for a mask."""
    FOLDED = auto()
    """Through PyTorch's kernel, with the values padded to the width of the keys."""
    TILED = auto()
    """Folded, with a backward pass that does not pad the values."""


@lru_cache(256)
def cheapest(
    batch: int,
    heads: int,
    queries: int,
    keys: int,
    dim: int,
    entities: int,
    relations: int,
    learning: bool,
    masked: bool,
) -> tuple[Form, bool]:
    """The form, and whether to sum over `A_r`. Costs are those of one pass, for one row of the batch."""

    def stored(numbers: int) -> int:
        return numbers * (NEAR if batch * numbers <= CACHE else FAR)

    # The relations seldom need a gradient, but their weighted sum does.
    early = stored(heads * entities**2) + heads * relations * entities**2
    early += heads * queries * entities**2 * (3 if learning else 2) // 2
    reach = relations * queries * entities**2 + stored(relations * queries * entities)
    late = reach + stored(heads * queries * entities)

    logits, biases, width = heads * queries * keys, relations * queries * keys, dim + entities
    by_head = min(early, late) + logits * entities
    operation, kernel = OPERATION // batch, heads * KERNEL
    whole = logits * 2 * dim + 3 * stored(logits) + operation * (5 if masked else 1)
    folded = min(early, late) + kernel + operation * (8 if masked else 4) + 2 * stored(heads * (queries + keys) * width)
    costs = {Form.FOLDED: folded + logits * width * (7 if learning else 6) // 3}
    if learning and queries >= TILE_QUERIES and keys >= TILE_KEYS:
        costs[Form.TILED] = folded + logits * (5 * width + 2 * dim + 4 * NEAR) // 3
    if min(queries, keys) <= MOST_HELD * width:
        costs[Form.BY_HEAD] = by_head + whole
        costs[Form.BY_RELATION] = reach + biases * entities + stored(biases) + whole
        if not learning:
            costs[Form.MASKED] = by_head + kernel + logits * 2 * dim + stored(logits)
    form = min(costs, key=costs.__getitem__)
    return form, form is not Form.BY_RELATION and early <= late
