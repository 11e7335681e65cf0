"""Several factors as one, so that look-ahead can follow the correlations that observations create."""

import math
from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from tensegra.inference.arrays import check_size
from tensegra.inference.model import GenerativeModel
from tensegra.inference.tables import Tables, parent_index


def joined(model: GenerativeModel) -> GenerativeModel:
    """The same model with one factor, whose states are the joint states, first factor slowest. D is left out."""
    factors = len(model.states)
    if factors == 1:
        return model
    key = joined, torch.is_inference_mode_enabled()
    if key in model.derived:
        known: GenerativeModel = model.derived[key]
        return known
    states = math.prod(model.states)
    entries = (model.rows or 1) * states * (states + sum(model.observations)) * model.actions
    check_size(f"the model over {states:,} joint states", entries, "plan open-loop, which keeps the factors apart")
    tables = Tables.of(model)
    likelihoods = [table.mT for table in spread_A(model, tables.likelihoods)]
    result = GenerativeModel(
        likelihoods if model.action_dependent else [table.squeeze(-1) for table in likelihoods],
        reduce(torch.mul, spread_B(model, tables.transitions)).mT,
        model.C,
        R=None if model.R is None else model.R.flatten(-1 - factors, -2),
        available=None if model.available is None else model.available.flatten(-1 - factors, -2),
        action_dependent=model.action_dependent,
        validate=False,
    )
    if model.constant:
        model.derived[key] = result
    return result


def spread_A(model: GenerativeModel, tables: Sequence[Tensor]) -> list[Tensor]:
    """Tables laid out like the likelihoods, repeated over the factors that they do not depend on."""
    return [table[..., parent_index(model, on)] for table, on in zip(tables, model.A_dependencies, strict=True)]


def spread_B(model: GenerativeModel, tables: Sequence[Tensor]) -> list[Tensor]:
    """Tables laid out like the transitions, each repeated to `[..., joint next, action, joint state]`."""
    return [
        table[..., parent_index(model, parents)].index_select(-3, parent_index(model, [factor]))
        for factor, (table, parents) in enumerate(zip(tables, model.B_dependencies, strict=True))
    ]
