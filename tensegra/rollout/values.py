"""What crosses a site, taken apart into its tensors: to copy it, to check a replacement, and to mix episodes."""

from typing import Any, Protocol, Self, TypeVar, cast, runtime_checkable

import numpy as np
import torch
from jaxtyping import Bool, Int64
from torch import Tensor

from tensegra.attention import RuntimeGraph
from tensegra.batches import move, pytree, take
from tensegra.errors import InputError
from tensegra.rollout.messages import Action

T = TypeVar("T")
_PLAIN = (RuntimeGraph, str, int, float, type(None))


@runtime_checkable
class Separable(Protocol):
    """A value that is no nest of `batched` records, and can still be handled episode by episode, as a `Policy` can."""

    def parts(self) -> dict[str, Tensor]:
        """Tensors that lead with the batch axis. The next axis may be padded, at its end."""

    def with_parts(self, parts: dict[str, Tensor]) -> Self: ...


def is_separable(value: object) -> bool:
    return issubclass(type(value), Separable)  # Unlike `isinstance`, this is cached.


def opened(value: Any) -> Any:
    """A value as a nest that pytree can see into."""
    return cast(Separable, value).parts() if is_separable(value) else value


def closed(nest: Any, like: T) -> T:
    """The inverse of `opened`."""
    return cast(T, cast(Separable, like).with_parts(nest) if is_separable(like) else nest)


def named(nest: Any) -> dict[str, Any]:
    """Each leaf under its path, such as `.returns.content`. A graph is one leaf, as its sizes are its own business."""
    return {pytree.keystr(path): leaf for path, leaf in pytree.tree_leaves_with_path(nest, _is_graph)}


def _is_graph(value: object) -> bool:
    return isinstance(value, RuntimeGraph)


def spliced(graph: RuntimeGraph, rows: Int64[Tensor, " n"], others: RuntimeGraph) -> RuntimeGraph:
    """A batch of graphs with `others` in these rows."""
    batch, joined = len(graph.present), RuntimeGraph.stack([graph, move(others, graph.keys.device)])
    return take(joined, torch.arange(batch).index_put((rows,), batch + torch.arange(len(rows))))


def rebuilt(nest: T, leaves: list[Any]) -> T:
    """The same nest with other leaves, in the order of `named`."""
    return cast(T, pytree.tree_unflatten(leaves, pytree.tree_structure(nest, _is_graph)))


def copied(value: T) -> T:
    """A copy that can be written to. Gradients flow through it."""
    copy = pytree.tree_map_only(
        (Tensor, np.ndarray), lambda leaf: leaf.clone() if isinstance(leaf, Tensor) else leaf.copy(), opened(value)
    )
    return closed(copy, value)


def describe(leaf: object) -> str:
    """All that a replacement must share with it, such as `a tensor of float32 with shape [4, 2]`."""
    if isinstance(leaf, Tensor):
        place = "" if leaf.device.type == "cpu" else f" on {leaf.device}"
        return f"a tensor of {str(leaf.dtype).removeprefix('torch.')} with shape {list(leaf.shape)}{place}"
    if isinstance(leaf, np.ndarray):
        return f"a NumPy array of {leaf.dtype} with shape {list(leaf.shape)}"
    if isinstance(leaf, RuntimeGraph):
        kinds = (
            f"{name} {str(part.dtype).removeprefix('torch.')}"
            for name, part in vars(leaf).items()
            if torch.is_tensor(part)
        )
        return f"{len(leaf.present)} graphs of the relations {leaf.relation_names} ({', '.join(kinds)})"
    return "None" if leaf is None else f"a value of type {type(leaf).__name__}"


def mismatch(path: str, expected: object, actual: object) -> InputError:
    return InputError(f"expected {path and f'{path} to be '}{describe(expected)}, got {describe(actual)}")


def check_like(given: object, value: object) -> None:
    """Refuse a replacement whose type, or whose tensors' shapes, dtypes or devices, are not the value's."""
    if not (isinstance(given, Tensor) if isinstance(value, Tensor) else type(given) is type(value)):
        raise mismatch("", value, given)
    expected, actual = named(opened(value)), named(opened(given))
    if isinstance(value, Action):  # Its optional fields may be set or left out.
        options = {".versions": value.operands, ".report": value.operation}
        options[".stop"] = value.commit.new_empty(len(value.commit))
        expected = {path: leaf for path, leaf in (options | expected).items() if path in actual or path not in options}
    for path in expected | actual:
        if describe(expected.get(path)) != describe(actual.get(path)):
            raise mismatch(path, expected.get(path), actual.get(path))


def check_batched(nest: Any, batch: int) -> None:
    """Refuse a value in which one episode's share cannot be told from another's."""
    for path, leaf in named(nest).items():
        is_array = isinstance(leaf, Tensor | np.ndarray)
        if not (leaf.shape[:1] == (batch,) if is_array else path and isinstance(leaf, _PLAIN)):
            raise InputError(
                f"to be taken apart by episode, {path or 'the value'} must be a tensor that leads with the batch axis "
                f"of {batch}, or a @batched record of those; got {describe(leaf)}"
            )


def mixed(chosen: Bool[Tensor, "#batch *axes"], given: T, value: T) -> T:
    """`given` where the mask holds over the leading axes, and `value` elsewhere.

    A part that lacks those axes, such as one with no rows, stays as it was. An optional field that `value` lacks stays
    out.
    """
    nest, new = opened(value), named(opened(given))
    if by_episode := chosen.ndim == 1:
        check_batched(nest, len(chosen))

    def mix(old: Any, new: Any) -> Any:
        if by_episode and isinstance(old, RuntimeGraph):
            return spliced(old, chosen.nonzero()[:, 0], take(new, chosen.nonzero()[:, 0]))
        if by_episode and isinstance(old, np.ndarray) and new is not None:
            return np.where(chosen.numpy().reshape(-1, *[1] * (old.ndim - 1)), new, old)
        if not isinstance(old, Tensor) or new is None or old.shape[chosen.ndim - 1 : chosen.ndim] != chosen.shape[-1:]:
            return old
        return torch.where(chosen.to(old.device).view(*chosen.shape, *[1] * (old.ndim - chosen.ndim)), new, old)

    return closed(rebuilt(nest, [mix(leaf, new.get(path)) for path, leaf in named(nest).items()]), value)
