"""The whole state of training in one safetensors file, from which it goes on exactly as if it had never stopped."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn, optim

from tensegra.arguments import config_of
from tensegra.errors import InputError
from tensegra.options import POSITIVE, check_ranges
from tensegra.rollout.loop import device_of
from tensegra.runs.files import parse_json, write_atomically
from tensegra.runs.paths import shareable
from tensegra.training.algorithm import Stateful
from tensegra.training.optimiser import Optimiser
from tensegra.training.progress import Progress, Update

FORMAT = 1
_HEADER = "tensegra"


@dataclass(frozen=True)
class SaveEvery:
    """How often training saves the state that it resumes from. It changes no result.

    The state is saved after the update in which either has passed, and after the last.
    """

    seconds: float | None = 30.0
    steps: int | None = None

    def __post_init__(self) -> None:
        check_ranges(self, **{name: POSITIVE for name, value in vars(self).items() if value is not None})


class StateFile:
    """Saves and restores one training. `settings` say which, so that no other goes on from its state."""

    def __init__(
        self, path: Path, every: SaveEvery, settings: Mapping[str, Any], optimiser: Optimiser, algorithm: object
    ) -> None:
        self.path, self.every, self.settings = path, every, json.loads(json.dumps(shareable(settings)))
        self.agent: nn.Module = optimiser.model
        self.optimisers, self.algorithm = optimiser.parts, algorithm
        self._saved_at = time.monotonic()

    def due(self, step: int) -> bool:
        """Whether it is time to save."""
        seconds, steps = self.every.seconds, self.every.steps
        return bool((steps and step % steps == 0) or (seconds and time.monotonic() - self._saved_at >= seconds))

    def save(self, progress: Progress) -> None:
        """Replace the file in one step."""
        # The records are a tensor of bytes, since safetensors limits the size of its header.
        records = json.dumps([[update.step, update.figures, update.batches] for update in progress.updates])
        groups = {
            "weights": self.agent.state_dict(),
            "best": progress.best_weights,
            "algorithm": self.algorithm.state_dict() if isinstance(self.algorithm, Stateful) else {},
            "random": {"cpu": torch.get_rng_state()},
            "records": {"json": torch.frombuffer(bytearray(records.encode()), dtype=torch.uint8)},
        }
        if (device := device_of(self.agent)).type != "cpu":
            groups["random"][device.type] = torch.get_device_module(device).get_rng_state(device)
        for part in self.optimisers:
            groups |= {_slot(part, index): state for index, state in part.state_dict()["state"].items()}
        tensors = {
            f"{group}/{name}": tensor.detach().to("cpu", copy=True).contiguous()
            for group, members in groups.items()
            for name, tensor in members.items()
        }
        header = {
            "format": FORMAT,
            "step": progress.updates[-1].step,
            "best_step": progress.best_step,
            "best_score": progress.best_score,
            "settings": self.settings,
        }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path, save(tensors, {_HEADER: json.dumps(header)}))
        self._saved_at = time.monotonic()

    def restore(self) -> Progress | None:
        """Put everything back as it was saved. None if nothing has been."""
        if not self.path.exists():
            return None
        groups: dict[str, dict[str, Tensor]] = {}
        with _opened(self.path) as (header, file):
            for key in file.keys():  # noqa: SIM118 (It is no mapping.)
                group, _, name = key.partition("/")
                groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
        self._check(shareable(header["settings"]), groups["weights"])
        self.agent.load_state_dict(groups["weights"])
        for part in self.optimisers:
            _restore_optimiser(part, groups)
        if isinstance(self.algorithm, Stateful):
            self.algorithm.load_state_dict(groups.get("algorithm", {}), self.agent)
        torch.set_rng_state(groups["random"]["cpu"])
        if (device := device_of(self.agent)).type in groups["random"].keys() - {"cpu"}:
            torch.get_device_module(device).set_rng_state(groups["random"][device.type], device)
        records = json.loads(groups["records"]["json"].numpy().tobytes())
        updates = [Update(step, figures, batches, restored=True) for step, figures, batches in records]
        return Progress(groups["best"], header["best_step"], tuple(header["best_score"]), updates)

    def _check(self, settings: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
        saved, own = (
            {**given, **{f"the shape of {name}": list(weight.shape) for name, weight in tensors.items()}}
            for given, tensors in ((settings, weights), (self.settings, self.agent.state_dict()))
        )
        newer = self.settings.keys() - settings.keys()  # Options that did not exist when the state was saved.
        for name in {**own, **saved}:
            if name not in newer and saved.get(name) != own.get(name):
                raise InputError(
                    f"{self.path} is the state of another training: {name} is {saved.get(name)} there and "
                    f"{own.get(name)} here; delete it, or name another file"
                )


def describe(**parts: object) -> dict[str, Any]:
    """Each part's type, and the plain options of the dataclass that it is or that it has as `config`."""
    described: dict[str, Any] = {}
    for label, part in parts.items():
        described[label], config = type(part).__name__, config_of(part)
        for option in fields(config) if is_dataclass(config) else ():
            if option.init and _is_plain(value := getattr(config, option.name)):
                described[f"{label}.{option.name}"] = value
    return described


def saved_step(path: Path) -> int | None:
    """The update after which this state was saved; None if there is no such file."""
    if not path.exists():
        return None
    with _opened(path) as (header, _):
        return int(header["step"])


@contextmanager
def _opened(path: Path) -> Iterator[tuple[dict[str, Any], Any]]:
    if path.is_dir():
        raise InputError(f"{path} is a folder; the state of training is one file")
    try:
        with safe_open(path, "pt") as file:
            if (header := (file.metadata() or {}).get(_HEADER)) is None:
                raise InputError(f"{path} holds no state of training; to start from a checkpoint, load it first")
            yield parse_json(header, path, FORMAT), file
    except SafetensorError as error:
        raise InputError(f"{path} is truncated or corrupt ({error}); delete it to train from the start") from None


def _is_plain(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, value.values()))
    return all(map(_is_plain, value)) if isinstance(value, tuple) else isinstance(value, int | float | str | None)


def _slot(part: optim.Optimizer, index: int) -> str:
    return f"{type(part).__name__}.{index}"


def _restore_optimiser(part: optim.Optimizer, groups: Mapping[str, Mapping[str, Tensor]]) -> None:
    """The rates are left out: the schedule is a function of the step."""
    weights = [weight for group in part.param_groups for weight in group["params"]]
    state = {
        # A fused step walks a weight and its moments in the order of memory, so they need the same strides.
        index: {
            name: torch.empty_like(weight, dtype=saved.dtype).copy_(saved) if saved.shape == weight.shape else saved
            for name, saved in groups[_slot(part, index)].items()
        }
        for index, weight in enumerate(weights)
        if _slot(part, index) in groups
    }
    part.load_state_dict(part.state_dict() | {"state": state})
