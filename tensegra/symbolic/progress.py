"""The no-progress rule: what was tried to no effect may not be tried again until something has had an effect."""

import torch
from jaxtyping import Bool, Int64
from torch import Tensor

from tensegra.batches import batched


@batched
class NoProgress:
    """The attempts that are barred. An attempt is an index along the axes after the batch, such as an operation."""

    barred: Bool[Tensor, "batch *attempt"]
    idle: Int64[Tensor, " batch"]
    """How many steps in a row have had no effect."""

    @classmethod
    def start(cls, batch: int, *attempts: int) -> "NoProgress":
        """Nothing is barred."""
        return cls(torch.zeros(batch, *attempts, dtype=torch.bool), torch.zeros(batch, dtype=torch.long))

    def after(self, tried: Bool[Tensor, "batch *attempt"], progressed: Bool[Tensor, " batch"]) -> "NoProgress":
        """Progress lifts every bar. Without it, what was just tried is barred too."""
        barred, moved = self.barred.numpy() | tried.numpy(), progressed.numpy()
        barred[moved] = False
        return NoProgress(torch.from_numpy(barred), torch.from_numpy((self.idle.numpy() + 1) * ~moved))
