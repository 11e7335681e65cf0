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
from tensegra.runs.files import write_atomically
from tensegra.runs.sweeps import State, read_jobs


def size_curves(sweep: Path) -> tuple[dict[str, dict[int, Interval]], int]:
    """The share of exact episodes at each size, by shape and checkpoint; and the largest size in training."""
    jobs = [job for job in read_jobs(sweep) if job.verb == "eval" and job.settings["checkpoint"]]
    jobs = [job for job in jobs if job.settings["env"].get("executed")]
    if not jobs:
        raise InputError(f"{sweep} holds no evaluation of a checkpoint with env.executed set")
    checkpoints = {job.settings["checkpoint"] for job in jobs}
    curves: dict[str, dict[int, Interval]] = defaultdict(dict)
    for job in jobs:
        shape, size = job.settings["env"]["shape"], job.settings["env"]["executed"]
        name = "all shapes" if shape == "any" else shape.replace("_", " ")
        name += f", {job.settings['checkpoint']}" if len(checkpoints) > 1 else ""
        if job.state is not State.FINISHED:
            raise InputError(f"{sweep / job.folder} is unfinished")
        if size in curves[name]:
            raise InputError(f"{sweep} holds two evaluations of {name} at size {size}")
        curves[name][size] = Interval(**job.metrics["exact"])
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
