"""Judging an episode against the reference evaluation."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .language import Program, evaluate, executed
from .layout import Layout
from .state import ProgramState, Reference


def reference(programs: Sequence[Program], layout: Layout) -> Reference:
    """Evaluate each program, and put the values in token order."""
    values, answer, fewest = np.empty(layout.node.shape, dtype=object), np.empty(len(programs), dtype=object), []
    for row, (program, nodes) in enumerate(zip(programs, layout.node.tolist(), strict=True)):
        demanded = evaluate(program)
        values[row] = [demanded.get(node) for node in nodes]
        answer[row] = demanded[len(program.nodes) - 1]
        fewest.append(executed(program, demanded))
    return Reference(values, answer, torch.tensor(fewest))


def metrics(state: ProgramState, *, recall: bool) -> dict[str, Tensor]:
    """`exact` is stricter than `success`: a wrong step can be hidden by a later `min`, or a boolean guessed."""
    tally = state.tally
    figures = {"commits": tally.commits, "rejected": tally.rejected, "executor_calls": tally.commits + tally.rejected}
    if state.reference is not None:
        success, fewest = state.correct, state.reference.fewest
        figures |= {
            "success": success,
            "exact": success & (tally.wrong == 0),
            "executed": fewest,
            # Only a solved episode has made all the commits that it needs; a failed one would flatter the ratio.
            "commit_ratio": torch.where(success & (fewest > 0), tally.commits / fewest, torch.nan),
        }
    return figures | ({"recall": tally.recalled} if recall else {})
