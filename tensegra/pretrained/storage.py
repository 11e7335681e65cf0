"""Saving and loading. Only JSON and safetensors are read, and only classes that transformers ships are built."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from safetensors import torch as safetensors
from torch import Tensor
from transformers import CONFIG_MAPPING, GenerationConfig, PreTrainedModel

from tensegra.arguments import configure
from tensegra.errors import InputError
from tensegra.pretrained.adapters import merged, unwrapped
from tensegra.runs.files import read_json, write_atomically, write_json
from tensegra.runs.paths import shareable

FORMAT = 1
DESCRIPTION, STRENGTHS, BASE = "structure.json", "strengths.safetensors", "base"


@dataclass(frozen=True)
class Description:
    """The content of `structure.json`."""

    relation_names: tuple[str, ...]
    model_type: str
    base: str
    """Where the model came from: a record for people."""
    holds_base: bool


def save(folder: Path, model: PreTrainedModel, names: tuple[str, ...], strength: Tensor, *, base: bool) -> None:
    """Write the strengths, and with `base` the model too, with any adapters merged, in transformers' own layout."""
    if folder.is_file():
        raise InputError(f"{folder} is a file; give a folder")
    if base:
        merged(model).save_pretrained(folder / BASE)
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / STRENGTHS, safetensors.save({"strength": strength.detach().float().cpu().contiguous()}))
    description = Description(names, model.config.model_type, shareable(model.name_or_path or ""), base)
    write_json(folder / DESCRIPTION, FORMAT, asdict(description))


def load(folder: Path, model: PreTrainedModel | None) -> tuple[PreTrainedModel, tuple[str, ...], Tensor]:
    """The model given or else the one saved, the relations' names, and the strengths."""
    if (folder / "adapter_config.json").exists() and not (folder / DESCRIPTION).exists():
        raise InputError(
            f"{folder} holds PEFT's adapters alone, with no strengths and no base; load it with "
            "PeftModel.from_pretrained, or save the whole with the StructuralTransformer's own save_pretrained"
        )
    saved = configure(Description, read_json(folder / DESCRIPTION, FORMAT), str(folder / DESCRIPTION))
    strength = _tensors(folder / STRENGTHS).get("strength")
    if strength is None or not strength.isfinite().all():
        raise InputError(f"{folder / STRENGTHS} must hold a finite tensor named strength")
    if model is None:
        if not saved.holds_base:
            raise InputError(f"{folder} holds strengths alone; pass their model ({saved.base or saved.model_type}) too")
        model = read_model(folder / BASE)
    if isinstance(unwrapped(model), PreTrainedModel) and model.config.model_type != saved.model_type:
        raise InputError(f"{folder} has strengths for a {saved.model_type} model, not for {model.config.model_type}")
    return model, saved.relation_names, strength


def read_model(folder: Path) -> PreTrainedModel:
    """The model in a folder of transformers' layout, in evaluation mode.

    Given the folder itself, transformers would follow its files to pickled shards, adapters and kernels on the Hub.
    """
    settings = _json(folder / "config.json")
    if "quantization_config" in settings:
        raise InputError(f"{folder} holds a quantised model; load that yourself")
    kind, name = str(settings.get("model_type")), str((settings.get("architectures") or [None])[0])
    architecture: Any = getattr(transformers, name, None) if kind in CONFIG_MAPPING else None
    if not (isinstance(architecture, type) and issubclass(architecture, PreTrainedModel)):
        raise InputError(f"{folder} names the {kind} model {name}, which transformers does not ship")
    try:
        config = CONFIG_MAPPING[kind].from_dict(settings)
    except (StrictDataclassError, ValueError) as error:
        raise InputError(f"{folder / 'config.json'}: {' '.join(str(error).split())}") from None
    files = [folder / "model.safetensors"]
    if not files[0].exists() and (index := folder / "model.safetensors.index.json").exists():
        files = [folder / Path(shard).name for shard in sorted(set(_json(index).get("weight_map", {}).values()))]
    weights = {key: weight for file in files for key, weight in _tensors(file).items()}
    loaded: Any = architecture.from_pretrained(
        None, config=config, state_dict=weights, output_loading_info=True, ignore_mismatched_sizes=True
    )
    model: PreTrainedModel = loaded[0]
    if wrong := [*sorted(loaded[1]["missing_keys"]), *sorted(key for key, *_ in loaded[1]["mismatched_keys"])]:
        raise InputError(f"the weights in {folder} do not match its config.json: {wrong[0]} is missing or misshapen")
    if (defaults := folder / "generation_config.json").exists():
        model.generation_config = GenerationConfig.from_dict(_json(defaults))
    return model


def _json(path: Path) -> dict[str, Any]:
    """Without the settings that choose an implementation, at any depth: those may name code to download."""

    def inert(group: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in group.items() if "_implementation" not in key or key.startswith("cache")}

    try:
        return dict(json.loads(path.read_bytes(), object_hook=inert))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{path} is missing or is not a JSON object: {error}") from None


def _tensors(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.load_file(path)
    except FileNotFoundError:
        raise InputError(f"{path} is missing; weights are read from safetensors only") from None
    except SafetensorError as error:
        raise InputError(f"{path} is truncated or corrupt: {error}") from None
