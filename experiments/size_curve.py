"""Success against program size, from a sweep of `tensegra eval` over `env.executed`.

Usage: python -m tensegra.experiments.size_curve SWEEP PICTURE
"""

from argparse import ArgumentParser
from collections import defaultdict
from pathlib import Path

from tensegra import InputError
from tensegra.analysis import Interval
from tensegra.analysis.panels import Lines
from tensegra.analysis.plots import Plot
from tensegra.runs import load_checkpoint
from tensegra.runs.files import read_json, write_atomically
from tensegra.runs.folder import FORMAT, RUN, SUMMARY


def size_curves(sweep: Path) -> tuple[dict[str, dict[int, Interval]], int]:
    """The share of exact episodes at each size, by shape and checkpoint; and the largest size in training."""
    runs = {run.parent: read_json(run, FORMAT) for run in sorted(sweep.rglob(RUN))}
    configs = {
        folder: run["config"]
        for folder, run in runs.items()
        if run["verb"] == "eval" and run["config"]["checkpoint"] and run["config"]["env"].get("executed")
    }
    if not configs:
        raise InputError(f"{sweep} holds no evaluation of a checkpoint with env.executed set")
    checkpoints = {config["checkpoint"] for config in configs.values()}
    curves: dict[str, dict[int, Interval]] = defaultdict(dict)
    for folder, config in configs.items():
        shape, size = config["env"]["shape"], config["env"]["executed"]
        name = "all shapes" if shape == "any" else shape.replace("_", " ")
        name += f", {config['checkpoint']}" if len(checkpoints) > 1 else ""
        if not (folder / SUMMARY).exists():
            raise InputError(f"{folder} is unfinished")
        if size in curves[name]:
            raise InputError(f"{sweep} holds two evaluations of {name} at size {size}")
        curves[name][size] = Interval(**read_json(folder / SUMMARY, FORMAT)["metrics"]["exact"])
    trained = [load_checkpoint(checkpoint).settings.env for checkpoint in checkpoints]
    return curves, max(env["executed"] or env["operations"][1] for env in trained)


def main() -> None:
    parser = ArgumentParser(description="Draw success against program size.")
    parser.add_argument("sweep", type=Path)
    parser.add_argument("picture", type=Path, help="a PNG file")
    options = parser.parse_args()
    try:
        curves, trained = size_curves(options.sweep)
    except InputError as error:
        parser.error(str(error))
    for name, curve in curves.items():
        for size, point in sorted(curve.items()):
            print(f"{name}, {size:,} operations executed: {round(point.mean * point.n)} of {point.n} exact")
    lines = {name: {float(size): curve[size] for size in sorted(curve)} for name, curve in curves.items()}
    panel = Lines("", "operations executed", lines, shaded=("sizes in training", trained))
    plot = Plot("sizes", "Share of programs exact, with 95% interval", [panel])
    write_atomically(options.picture, plot.png(plot.title))
    print(f"The plot is {options.picture}")


if __name__ == "__main__":
    main()
