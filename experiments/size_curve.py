"""Success against program size, from a sweep of `tensegra eval` over `env.executed`.

Usage: python -m tensegra.experiments.size_curve SWEEP PICTURE
"""

import csv
from argparse import ArgumentParser
from collections import defaultdict
from pathlib import Path

from tensegra import InputError
from tensegra.analysis import Interval, interval
from tensegra.analysis.plots import plot_proportions
from tensegra.runs.files import read_json
from tensegra.runs.folder import EPISODES, FORMAT, RUN, SUMMARY


def size_curves(sweep: Path) -> tuple[dict[str, dict[int, Interval]], int]:
    """For each shape, the share of exact episodes at each size, pooled over jobs; and the largest size in training."""
    pooled: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    trained = 0
    for run in sorted(sweep.rglob(RUN)):
        env = read_json(run, FORMAT)["config"]["env"]
        if env.get("executed") is None:
            continue
        if not run.with_name(SUMMARY).exists():
            raise InputError(f"{run.parent} is unfinished")
        with run.with_name(EPISODES).open(encoding="utf-8-sig", newline="") as records:
            pooled[env["shape"]][env["executed"]] += [float(row["exact"]) for row in csv.DictReader(records)]
        trained = max(trained, env["operations"][1])
    if not pooled:
        raise InputError(f"{sweep} holds no evaluation with env.executed set")
    curves = {
        shape: {size: interval(exact, proportion=True) for size, exact in sorted(sizes.items())}
        for shape, sizes in sorted(pooled.items())
    }
    return curves, trained


def main() -> None:
    parser = ArgumentParser(description="Draw success against program size.")
    parser.add_argument("sweep", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    try:
        curves, trained = size_curves(options.sweep)
    except InputError as error:
        parser.error(str(error))
    for shape, curve in curves.items():
        for size, point in curve.items():
            print(f"{shape} shape, {size:,} operations executed: {round(point.mean * point.n)} of {point.n} exact")
    plot_proportions(
        options.picture,
        {"all shapes" if shape == "any" else shape.replace("_", " "): curve for shape, curve in curves.items()},
        x_label="operations executed",
        y_label="share of programs exact, with 95% interval",
        shaded=("sizes in training", trained),
    )
    print(f"The plot is {options.picture}")


if __name__ == "__main__":
    main()
