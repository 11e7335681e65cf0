"""Reads WfFormat, the JSON in which WfCommons records real workflow runs."""

import json
import unicodedata
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from tensegra import InputError

from .graphs import Workflow

# 1.6 adds summary metrics, and keeps the tasks as they were.
VERSIONS = ("1.5", "1.6")
MAX_BYTES = 256 * 2**20


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("input should be a number")
    return value


class _Entry(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    id: str

    @model_validator(mode="before")
    @classmethod
    def _in_any_case(cls, given: Any) -> Any:
        """Unknown keys are ignored, so `Parents` would otherwise lose its links silently."""
        if not isinstance(given, dict):
            return given
        spelling = {name.lower(): name for name in cls.model_fields}
        return {spelling.get(key.lower(), key): value for key, value in given.items()} | given


class _Task(_Entry):
    parents: list[str] | None = None
    children: list[str] | None = None
    inputFiles: list[str] | None = None
    outputFiles: list[str] | None = None


class _Run(_Entry):
    runtimeInSeconds: Annotated[float | None, BeforeValidator(_not_boolean)] = None


Entry = TypeVar("Entry", bound=_Entry)


def files_in(folder: str | Path) -> list[Path]:
    """The JSON files of a folder, in the order of their names."""
    if not (place := Path(folder).expanduser()).is_dir():
        raise InputError(f"there is no folder {folder}")
    files = sorted(file for file in place.iterdir() if file.suffix.lower() == ".json" and not file.name.startswith("."))
    if not files:
        raise InputError(f"{folder} holds no .json file")
    return files


def read_wfformat(file: str | Path) -> Workflow:
    """The graph and run times of a WfFormat file.

    Tasks are steps, linked by `parents` and `children`, and by any input file that one other task alone produces. Other
    input files are the requirements. If all run times are zero, the steps cost the same. The limits are 100,000 tasks
    and inputs, 1,000,000 dependencies and 256 MiB.
    """
    path = Path(file).expanduser()
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"the file is larger than the limit of {MAX_BYTES // 2**20} MB")
        return _workflow(json.loads(path.read_bytes()))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}") from None


def _workflow(document: Any) -> Workflow:
    version = document.get("schemaVersion") if isinstance(document, dict) else None
    expected = f"WfFormat {' or '.join(VERSIONS)}"
    if version is None:
        raise InputError(f"there is no schemaVersion; expected a {expected} file")
    if str(version) not in VERSIONS:
        raise InputError(
            f"schema version {version!r:.40} is not supported; expected {expected}. "
            "WfFormat's own wfcommons-migrate-instance.py converts older files"
        )
    tasks, runs = _entries(document, "specification", _Task), _entries(document, "execution", _Run)
    _check_spelling(tasks, document["workflow"]["specification"].get("files"))
    producers: dict[str, set[str]] = {}
    parents = {name: list(task.parents or ()) for name, task in tasks.items()}
    for name, task in tasks.items():
        for output in task.outputFiles or ():
            producers.setdefault(output, set()).add(name)
        for child in task.children or ():
            if child not in tasks:
                raise InputError(f"task {name!r} has the unknown child {child!r}")
            parents[child].append(name)
    requirements: dict[str, list[str]] = {name: [] for name in tasks}
    for name, task in tasks.items():
        for file in task.inputFiles or ():
            if (makers := producers.get(file, {name})) == {name}:
                requirements[name].append(file)
            elif len(makers) == 1:  # With several, only the declared links can choose.
                parents[name].extend(makers)
    seconds = {name: run.runtimeInSeconds for name, run in runs.items() if run.runtimeInSeconds is not None}
    workflow = Workflow.of(parents, requirements, seconds)
    if strays := sorted(runs.keys() - tasks.keys()):
        raise InputError(f"task {strays[0]!r} is in workflow.execution but not in workflow.specification")
    return workflow


def _check_spelling(tasks: dict[str, _Task], files: Any) -> None:
    """A file's name that is nearly one of those declared would be taken for another file, and its link lost."""

    def rough(name: str) -> str:
        return unicodedata.normalize("NFKC", name).casefold().strip().rstrip(".")

    entries = files if isinstance(files, list) else []
    declared = {str(entry.get("id")) for entry in entries if isinstance(entry, dict)}
    spelling = {rough(name): name for name in sorted(declared)}
    for name, task in tasks.items():
        for file in (*(task.inputFiles or ()), *(task.outputFiles or ())):
            if file not in declared and rough(file) in spelling:
                raise InputError(
                    f"task {name!r} has the file {file!r}, which workflow.specification.files "
                    f"spells {spelling[rough(file)]!r}"
                )


def _entries(document: Any, section: str, schema: type[Entry]) -> dict[str, Entry]:
    listed = document
    for key in ("workflow", section, "tasks"):
        listed = listed.get(key) if isinstance(listed, dict) else None
    if listed is None and section == "execution":
        return {}  # The first task is then named as having no run time.
    if not isinstance(listed, list):
        raise InputError(f"workflow.{section}.tasks must be a list of tasks")
    entries: dict[str, Entry] = {}
    for number, given in enumerate(listed, 1):
        try:
            entry = schema.model_validate(given)
        except ValidationError as invalid:
            first = invalid.errors()[0]
            name = repr(given["id"]) if isinstance(given, dict) and "id" in given else f"number {number}"
            place = ".".join(map(str, first["loc"]))
            cause = f"{place}: {first['msg'].lower()}" if place else "it must be an object"
            raise InputError(f"task {name} of workflow.{section}: {cause}") from None
        if entry.id in entries:
            raise InputError(f"task {entry.id!r} is a duplicate id in workflow.{section}")
        entries[entry.id] = entry
    return entries
