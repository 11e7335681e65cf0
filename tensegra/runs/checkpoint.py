"""Checkpoints: weights as safetensors and settings as JSON. Loading one runs no code that it names."""

import hashlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, cast

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from tensegra.errors import InputError
from tensegra.rollout import Agent, Contract, Env, PrivilegedAgent, Spec
from tensegra.runs.files import read_json, write_atomically, write_json
from tensegra.runs.registry import Kind, build, configure, look_up

FORMAT = 1
CONFIG, WEIGHTS = "config.json", "model.safetensors"
_BUILTIN = "builtin:"


@dataclass(frozen=True)
class Settings:
    """The content of `config.json`. `agent` and `env` each hold a registered `name` and that part's options."""

    agent: dict[str, Any]
    env: dict[str, Any]
    halting: dict[str, Any]
    spec: Spec
    contract: Contract
    training: dict[str, Any] = field(default_factory=dict)
    """How the weights came about: a record for people, which nothing reads back."""


@dataclass(frozen=True)
class Checkpoint:
    """A trained agent's weights, and all that is needed to build the agent round them."""

    settings: Settings
    weights: dict[str, Tensor]
    source: str
    digest: str
    """SHA-256 of both files."""

    def env(self) -> Env:
        """The environment that it was trained in."""
        env: Env = build(Kind.ENVIRONMENT, self.settings.env)
        return env

    def agent(self, env: Env | None = None, device: torch.device | str = "cpu") -> Agent:
        """The agent, in evaluation mode, for `env` or else for its own environment."""
        env = env or self.env()
        for name, trained in vars(self.settings.spec).items():
            if (offered := getattr(env.spec, name)) != trained:
                raise InputError(
                    f"{self.source} does not fit this environment: {name} is {trained} there, {offered} here"
                )
        agent = build(Kind.AGENT, self.settings.agent, spec=env.spec, env=env)
        if isinstance(agent, PrivilegedAgent):
            raise InputError(f"{self.source} names agent {self.settings.agent['name']!r}, which reads the hidden state")
        self._check(_weights(agent))
        if isinstance(agent, nn.Module):
            agent.load_state_dict(self.weights)
            agent.to(device).eval()
        return cast(Agent, agent)

    def _check(self, expected: dict[str, Tensor]) -> None:
        mismatch = f"{self.source}: {WEIGHTS} does not match {CONFIG}"
        if strays := sorted(expected.keys() ^ self.weights.keys()):
            raise InputError(f"{mismatch}: {strays[0]} is {'missing' if strays[0] in expected else 'unexpected'}")
        for name, weight in self.weights.items():
            if weight.shape != expected[name].shape:
                raise InputError(
                    f"{mismatch}: {name} has shape {list(weight.shape)}, expected {list(expected[name].shape)}"
                )
            if weight.dtype != expected[name].dtype:
                raise InputError(f"{mismatch}: {name} is {weight.dtype}, expected {expected[name].dtype}")
            if not weight.isfinite().all():
                raise InputError(f"{self.source}: {name} holds NaN or infinity")


def save_checkpoint(
    folder: str | Path,
    agent: Agent,
    *,
    env: Env,
    settings: dict[str, dict[str, Any]],
    contract: Contract,
) -> None:
    """Write a checkpoint. `settings` has `agent`, `env` and `halting` as in a config, and may have `training`."""
    folder = Path(folder)
    described = Settings(spec=env.spec, contract=contract, **settings)
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / WEIGHTS, save({name: w.cpu().contiguous() for name, w in _weights(agent).items()}))
    write_json(folder / CONFIG, FORMAT, asdict(described))


def load_checkpoint(source: str | Path) -> Checkpoint:
    """Read a checkpoint folder, a run folder that holds one, or `builtin:NAME`."""
    source = str(source)
    if source.startswith(_BUILTIN):
        folder = Path(look_up(Kind.CHECKPOINT, source.removeprefix(_BUILTIN)))
    else:
        folder = Path(source).expanduser()
        folder = folder / "checkpoint" if (folder / "checkpoint").is_dir() else folder
    if not folder.is_dir():
        raise InputError(f"checkpoint {source} {'is a file; give its folder' if folder.exists() else 'does not exist'}")
    settings = configure(Settings, read_json(folder / CONFIG, FORMAT), str(folder / CONFIG))
    try:
        content = (folder / WEIGHTS).read_bytes()
        weights = load(content)
    except FileNotFoundError:
        raise InputError(f"{folder / WEIGHTS} is missing") from None
    except SafetensorError as error:
        raise InputError(f"{folder / WEIGHTS} is truncated or corrupt: {error}") from None
    return Checkpoint(settings, weights, source, hashlib.sha256(content + (folder / CONFIG).read_bytes()).hexdigest())


def _weights(agent: object) -> dict[str, Tensor]:
    return agent.state_dict() if isinstance(agent, nn.Module) else {}
