"""Reading a run folder. Nothing is locked or changed, so the run may still be going."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from pydantic import BaseModel, Field, ValidationError

from tensegra.errors import InputError
from tensegra.intervals import Interval
from tensegra.metrics import RESERVED, Direction, MetricKinds, directions_of
from tensegra.runs.files import read_json
from tensegra.runs.folder import CURVE, DETAILS, EPISODES, FORMAT, RUN, SUMMARY, SUMMARY_FORMAT
from tensegra.runs.released import stored_kinds

_KEYS = {"condition": "str", "seed": "int64", "split": "str", "episode": "int64"}


class _Identity(BaseModel):
    verb: str
    config: dict[str, Any]
    config_hash: str
    inputs: dict[str, str]
    source: dict[str, Any]
    source_hash: str
    versions: dict[str, str]


class _Figure(BaseModel):
    mean: float | None
    low: float | None
    high: float | None
    n: int


class _HeatMap(BaseModel):
    title: str
    rows: str
    columns: str
    cells: list[Annotated[list[str], Field(min_length=3, max_length=3)]]


class _Audit(BaseModel):
    verdict: str
    maps: list[_HeatMap] = []


class _Summary(BaseModel):
    metrics: dict[str, _Figure]
    directions: dict[str, Direction] = {}
    audits: dict[str, _Audit] = {}


@dataclass(frozen=True)
class StoredRun:
    """The run in the folder `path`. Each file is read when it is first needed, and a damaged one is an `InputError`."""

    path: Path

    @cached_property
    def identity(self) -> dict[str, Any]:
        """The content of `run.json`."""
        return _checked(self.path / RUN, FORMAT, _Identity)

    @property
    def config(self) -> dict[str, Any]:
        return dict(self.identity["config"])

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The content of `summary.json`, which is empty until the run has finished."""
        return _checked(self.path / SUMMARY, SUMMARY_FORMAT, _Summary) if (self.path / SUMMARY).exists() else {}

    @property
    def metrics(self) -> dict[str, Interval | None]:
        """Each figure of the summary, or None where it had nothing to count."""
        return {name: interval_of(figure) for name, figure in self.summary.get("metrics", {}).items()}

    @property
    def directions(self) -> dict[str, Direction]:
        """Which way each metric is better. A run that stored no directions has the reserved ones."""
        return dict(self.summary.get("directions", directions_of(self.metrics, RESERVED)))

    @property
    def kinds(self) -> MetricKinds:
        """What its environment declared of its metrics, such as which are rates and which lead a report."""
        return stored_kinds(self.summary)

    @property
    def source(self) -> dict[str, Any]:
        """The code and libraries that it ran on, in the form that a study's records keep."""
        identity, source = self.identity, self.identity["source"]
        known = {"hash": identity["source_hash"], "commit": source.get("commit"), "versions": identity["versions"]}
        return known | {"uncommitted_changes": bool(source.get("diff"))}

    @property
    def played(self) -> int:
        """How many episodes have a record. One that repeats an example has none."""
        return max((len(rows.dropna(how="all")) for rows in self.conditions.values()), default=0)

    @cached_property
    def details(self) -> dict[str, dict[str, dict[str, Any]]]:
        """What the audits said of single episodes, by audit and episode."""
        return dict(read_json(self.path / DETAILS, FORMAT).get("audits", {})) if (self.path / DETAILS).exists() else {}

    @cached_property
    def episodes(self) -> pd.DataFrame:
        """`episodes.csv`, indexed by condition, seed, split and episode, with a column for each metric."""
        path = self.path / EPISODES
        try:
            table = pd.read_csv(path, dtype=_KEYS, keep_default_na=False, na_values=[""]).set_index(list(_KEYS))
            return table.astype(float)
        except FileNotFoundError:
            raise InputError(f"{path} is missing") from None
        except (ValueError, KeyError, OverflowError) as error:
            raise InputError(f"{path} is damaged, or was saved again in another form: {error}") from None

    @cached_property
    def conditions(self) -> dict[str, pd.DataFrame]:
        """The raw records of each condition, by episode, less the columns that it leaves blank."""
        groups = self.episodes.droplevel(["seed", "split"]).groupby("condition", sort=False)
        return {str(name): rows.droplevel("condition").dropna(axis=1, how="all") for name, rows in groups}

    @cached_property
    def curve(self) -> pd.DataFrame:
        """The training curve, indexed by update, with a column for each logged figure. Empty if there is none."""
        path = self.path / CURVE
        whole = path.read_bytes().split(b"\n")[:-1] if path.exists() else []  # The last may be half written.
        try:
            points = [json.loads(line) for line in whole if line.strip()]
            return pd.DataFrame(points).set_index("step").astype(float) if points else pd.DataFrame()
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged: {error}") from None

    def subject(self) -> str:
        """Who played and where, such as `builtin:program in program`."""
        config = self.config
        who = config.get("checkpoint") or (config.get("agent") or {}).get("name")
        return f"{who} in {config['env']['name']}" if who else str(config["env"]["name"])


def interval_of(figure: dict[str, Any]) -> Interval | None:
    """A summary's figure as an `Interval`, or None if it had nothing to count."""
    return None if figure["mean"] is None else Interval(*(figure[key] for key in ("mean", "low", "high", "n")))


def _checked(path: Path, version: int, schema: type[BaseModel]) -> dict[str, Any]:
    content = read_json(path, version)
    try:
        schema.model_validate(content, strict=True)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        raise InputError(f"{path} is damaged: {'.'.join(map(str, first['loc']))}: {first['msg'].lower()}") from None
    return content
