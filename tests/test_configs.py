"""Each config file states its part's options, all of them, and with the defaults that they have in Python."""

from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import get_args, get_type_hints

import pytest
import yaml

from tensegra.arguments import configure
from tensegra.registry import Kind, look_up
from tensegra.training import TrainerConfig

CONFIGS = Path(__file__).parents[1] / "configs"
GROUPS = {"env": Kind.ENVIRONMENT, "agent": Kind.AGENT, "audit": Kind.AUDIT}
FOLDERS = [CONFIGS, *sorted(CONFIGS.parent.glob("experiments/*/configs"))]
FILES = [file for folder in FOLDERS for group in GROUPS for file in sorted((folder / group).glob("*.yaml"))]
STOCK = {"masked_transformer": {"grounding": {"_target_": None}}}  # The same as None.


def load(file):
    return yaml.safe_load(file.read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    "file",
    [file for file in FILES if "defaults" not in load(file) and file.stem != "all"],  # audit=all is no part.
    ids=lambda file: f"{file.parent.name}/{file.stem}",
)
def test_a_group_lists_every_option_with_its_default(file):
    options = load(file).get(file.parent.name, load(file))  # A file of the global package names its group.
    schema = part = look_up(GROUPS[file.parent.name], options.pop("name"))
    if not is_dataclass(part):
        hint = get_type_hints(part.__init__ if isinstance(part, type) else part).get("config")
        schema = (get_args(hint) or (hint,))[0]
    assert set(options) == ({field.name for field in fields(schema)} if schema else set())
    if schema and "???" not in options.values():
        assert configure(schema, options, file.stem) == replace(schema(), **STOCK.get(file.stem, {}))


def test_the_command_line_and_python_train_alike_by_default():
    config = load(CONFIGS / "train.yaml")
    assert TrainerConfig(**config["trainer"]) == TrainerConfig()
    for name in ("answers", "free_energy", "imitation", "improvement", "ppo"):
        algorithm = look_up(Kind.ALGORITHM, name)
        assert algorithm(**config[name]) == algorithm()
