"""A selection split of whole families of near-duplicates, so that it rewards no memory of a template.

Two problems are of one family if they share a quarter of their word trigrams, or a chain of such pairs joins them.
"""

import zlib
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from .questions import Question

ALIKE = 0.25
"""Two problems are of one family if this share of their word trigrams is common to both (Jaccard), numbers apart."""
_COMMON = 200
"""A trigram of more problems than this links none of them, which also keeps the work linear."""


def families(questions: Sequence[Question]) -> list[list[int]]:
    """The places of each family's problems."""
    columns: dict[object, int] = {}
    cells = set()
    for row, question in enumerate(questions):
        words = ["", *(word if isinstance(word, str) else "#" for word in question.words), ""]
        cells |= {(row, columns.setdefault(tuple(words[n : n + 3]), len(columns))) for n in range(len(words) - 2)}
    has = csr_array((np.ones(len(cells)), np.array(list(cells)).T))
    has = has[:, has.sum(0) <= _COMMON]
    sizes, shared = has.sum(1), (has @ has.T).tocoo()
    shared.data = shared.data >= ALIKE * (sizes[shared.row] + sizes[shared.col] - shared.data)
    shared.eliminate_zeros()
    found = defaultdict(list)
    for row, family in enumerate(connected_components(shared, directed=False)[1]):
        found[family].append(row)
    return list(found.values())


def selected(questions: Sequence[Question], share: float) -> set[int]:
    """About that share of the problems, whatever the seed. Where there are too few families, one is split."""
    wanted, chosen = max(1, round(share * len(questions))), set[int]()
    for family in sorted(families(questions), key=lambda one: zlib.crc32(questions[one[0]].written()[0].encode())):
        if len(family) <= min(wanted - len(chosen), max(1, wanted // 4)):
            chosen.update(family)
    return chosen or set(range(wanted))
