"""Products with a matrix that is mostly zeros, as the transitions and the beliefs of most large models are."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.sparse import csr_array
from torch import Tensor

from tensegra.inference.arrays import numpy_view

# With a larger share of nonzero entries, or fewer entries in all, a dense product is faster.
MAX_DENSITY = 0.04
MIN_ENTRIES = 2**14


class SparseMatrix:
    """A constant matrix on the CPU, in compressed rows. It multiplies `[width, column]` tensors with no gradient."""

    def __init__(self, matrix: Float[Tensor, "height width"], nonzero: np.ndarray) -> None:
        height, width = matrix.shape
        rows, columns = np.divmod(np.flatnonzero(nonzero), width)
        starts = np.searchsorted(rows, np.arange(height + 1))
        self._rows = csr_array((matrix.numpy()[rows, columns], columns, starts), shape=(height, width))

    def __matmul__(self, other: Tensor) -> Tensor:
        return torch.from_numpy(self._rows @ other.contiguous().numpy())


Matrix: TypeAlias = Tensor | SparseMatrix


def compress(matrix: Float[Tensor, "height width"], negligible: float = 0.0) -> Matrix:
    """A matrix of probabilities, in whichever form multiplies faster. The sparse form omits `negligible` ones."""
    if matrix.ndim != 2 or matrix.numel() < MIN_ENTRIES or (values := numpy_view(matrix)) is None:
        return matrix
    nonzero = values > negligible
    return SparseMatrix(matrix, nonzero) if np.count_nonzero(nonzero) <= MAX_DENSITY * nonzero.size else matrix


def chosen_product(matrices: Sequence[Matrix], choice: Int[Tensor, " row"]) -> Callable[[Tensor], Tensor]:
    """A function that multiplies each of `[row, size]` rows by the square matrix that it has chosen."""
    groups = [(matrices[index], (choice == index).nonzero()[:, 0]) for index in choice.unique().tolist()]

    def multiply(rows: Tensor) -> Tensor:
        result = rows.new_empty(rows.shape)
        for matrix, chosen in groups:
            result.index_copy_(0, chosen, (matrix @ rows.index_select(0, chosen).T).T.contiguous())
        return result

    return multiply
