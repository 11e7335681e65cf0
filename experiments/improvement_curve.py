"""Every evaluated checkpoint of some training runs, against the bootstrap that each started from.

Usage: python -m tensegra.experiments.improvement_curve RUN... PICTURE
"""

from argparse import ArgumentParser
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from tensegra import InputError
from tensegra.runs.stored import StoredRun

TOLERATED_FALL = 0.02


@dataclass(frozen=True)
class Curve:
    """Greedy play on the selection split. `gain` is utility less the bootstrap's, on the same episodes."""

    algorithm: str
    seed: int
    selected: int
    steps: list[int]
    gain: list[float]
    success: list[float]


def read_curve(run: Path) -> Curve:
    """From the folder of a finished `tensegra train init_from=…`."""
    stored = StoredRun(run)
    if not stored.config.get("init_from") or not stored.summary:
        raise InputError(f"{run} is not a finished run that started from a checkpoint")
    points = stored.curve.dropna(subset="selection/utility")
    utility = points["selection/utility"]
    return Curve(
        stored.config["algorithm"],
        stored.config["seed"],
        stored.summary["selected_step"],
        points.index.tolist(),
        (utility - utility.iloc[0]).tolist(),
        list(points.get("selection/success", [1.0] * len(points))),
    )


def plot(path: Path, curves: list[Curve]) -> None:
    """A line a run and a colour an algorithm, with a ring on the checkpoint that was kept."""
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    algorithms = list(dict.fromkeys(curve.algorithm for curve in curves))
    for curve in curves:
        colour, kept = f"C{algorithms.index(curve.algorithm)}", curve.steps.index(curve.selected)
        for axes, figures in ((left, curve.gain), (right, curve.success)):
            axes.plot(curve.steps, figures, ".-", color=colour, linewidth=1, label=curve.algorithm)
            axes.plot(curve.selected, figures[kept], "o", color=colour, fillstyle="none", markersize=10)
    left.axhline(-TOLERATED_FALL, color="0.5", linestyle="--", linewidth=1, label=f"a fall of {TOLERATED_FALL}")
    for axes, label in ((left, "utility, less the bootstrap's"), (right, "success")):
        axes.set(xlabel="update", ylabel=label)
        axes.spines[["top", "right"]].set_visible(False)
    handles = {label: handle for handle, label in zip(*left.get_legend_handles_labels(), strict=True)}
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=len(handles), frameon=False)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = ArgumentParser(description="Draw each run's checkpoints against its bootstrap.")
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    try:
        curves = [read_curve(run) for run in options.runs]
    except InputError as error:
        parser.error(str(error))
    for curve in curves:
        print(f"{curve.algorithm}, seed {curve.seed}: gains {min(curve.gain):+.3f} to {max(curve.gain):+.3f}")
    plot(options.picture, curves)


if __name__ == "__main__":
    main()
