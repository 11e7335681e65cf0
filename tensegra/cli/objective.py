"""What a sweeper that searches, such as Optuna's, is told of each trial: a metric of the selection split."""

from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, ListConfig

from tensegra.errors import InputError, suggest
from tensegra.metrics import RESERVED, Directions, declared_by, direction_of
from tensegra.runs.folder import read_summary

_OPTUNA = {"higher": "maximize", "lower": "minimize"}


class Objective:
    """The metrics that the setting `objective` names. By default it is `utility`, which every environment reports.

    Optuna gets each as it is, and is told its direction. Any other sweeper gets a loss, to minimise.

    It may be a list, and `audit` and `headroom` have no default. `hydra.sweeper.direction` is needed only for a metric
    that declares none. Unless Optuna has a `storage`, its sampler's seed is 0, so that a repeat proposes the same
    trials and skips the finished ones. A trial that fails does not end the search.
    """

    def __init__(self, verb: str, config: DictConfig, settings: Mapping[str, Any]) -> None:
        sweeper = config.hydra.sweeper
        self.optuna = sweeper._target_.endswith(".OptunaSweeper")
        self.metrics = _listed(config.objective or (["utility"] if verb in ("train", "eval") else []))
        self.losses: dict[Path, list[float]] = {}
        if self.optuna and not self.metrics:
            raise InputError(f"give objective=METRIC, the figure of `tensegra {verb}` that Optuna is to tune")
        # Only Optuna's default is an Enum. Whatever the user says is text.
        asked = _listed(sweeper.direction) if self.optuna and not isinstance(sweeper.direction, Enum) else []
        if asked and (len(asked) != len(self.metrics) or not set(asked) <= set(_OPTUNA.values())):
            raise InputError(f"hydra.sweeper.direction needs maximize or minimize for each of objective={self.metrics}")
        declared, self.signs = self._declared(verb, settings), []
        for metric, wanted in zip(self.metrics, asked or [""] * len(self.metrics), strict=True):
            better = direction_of(metric, declared)
            if better is None and not wanted:
                raise InputError(
                    f"no direction is declared for objective={metric}; {suggest(metric, list(declared))}, "
                    "or give hydra.sweeper.direction"
                )
            if better is not None and wanted not in ("", _OPTUNA[better]):
                raise InputError(f"{better} {metric} is better, so it cannot have hydra.sweeper.direction={wanted}")
            self.signs.append(-1 if better == "higher" or wanted == "maximize" else 1)
        if self.optuna:
            sweeper.direction = ["minimize" if sign > 0 else "maximize" for sign in self.signs]

    def check(self, settings: Mapping[str, Any]) -> None:
        """Refuse a trial of Optuna's that would see any other split."""
        if self.optuna and settings["split"] != "selection":
            raise InputError(
                f"Optuna tunes on the selection split, not split={settings['split']}; "
                "evaluate the settings that it finds afterwards"
            )

    def value(self, folder: Path, settings: Mapping[str, Any]) -> Any:
        """What the sweeper gets of a finished job: nothing, if it is of another split."""
        if settings["split"] != "selection" or not self.metrics:
            return None
        found = (read_summary(folder) or {})["metrics"]
        for metric in self.metrics:
            if metric not in found:
                raise InputError(f"{folder} has no metric for objective={metric}; {suggest(metric, list(found))}")
        if None in (means := [found[metric]["mean"] for metric in self.metrics]):
            return None
        self.losses[folder] = [sign * mean for sign, mean in zip(self.signs, means, strict=True)]
        values = means if self.optuna else self.losses[folder]
        return values if len(values) > 1 else values[0]

    def describe_best(self) -> str | None:
        """The best trial in a line, if there is one metric."""
        if len(self.metrics) != 1 or not self.losses:
            return None
        folder, (loss,) = min(self.losses.items(), key=lambda item: item[1])
        return f"The best {self.metrics[0]} on the selection split is {self.signs[0] * loss:.4g}, in {folder}"

    def _declared(self, verb: str, settings: Mapping[str, Any]) -> Directions:
        if verb == "headroom" or RESERVED.keys() >= set(self.metrics):
            return RESERVED
        from tensegra.jobs.job import prepare  # It imports torch.

        return declared_by(prepare({**settings, "device": "cpu", "compile": False}, untrained=True).env)


def _listed(value: object) -> list[str]:
    return [str(item) for item in value] if isinstance(value, list | ListConfig) else [str(value)]
