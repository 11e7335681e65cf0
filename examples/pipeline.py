"""A sales report from CSV files, brought up to date after each of three changes.

python examples/pipeline.py [POLICY]    # such as cost_aware, or builtin:workflow
"""

import csv
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from tensegra.envs.workflow.tools import Pipeline, Run, Step

Units = dict[str, int]


def count_units(file: Path) -> Units:
    units: Counter[str] = Counter()
    with file.open(encoding="utf-8-sig", newline="") as lines:
        for row in csv.DictReader(lines):
            units[row["product"]] += int(row["units"])
    return dict(sorted(units.items()))


def prices(price_list: Path) -> dict[str, float]:
    with price_list.open(encoding="utf-8-sig", newline="") as lines:
        return {row["product"]: float(row["price"]) for row in csv.DictReader(lines)}


def revenue(regions: list[Units], prices: dict[str, float], tax: float) -> dict[str, float]:
    return {name: sum(units.get(name, 0) for units in regions) * price * (1 + tax) for name, price in prices.items()}


def report(revenue: dict[str, float], destination: str) -> Path:
    file = Path(destination)
    file.write_text("".join(f"{name}: {amount:.2f}\n" for name, amount in revenue.items()), encoding="utf-8")
    return file


def main(folder: Path, policy: str = "validate_all") -> list[Run]:
    north, south, price_list = (folder / f"{name}.csv" for name in ("north", "south", "prices"))
    north.write_text("product,units\n" + "tea,2\ncoffee,1\n" * 5_000)
    south.write_text("product,units\n" + "tea,1\ncocoa,3\n" * 5_000)
    price_list.write_text("product,price\ntea,2.0\ncoffee,3.0\ncocoa,4.0\n")

    pipeline = Pipeline(
        inputs={"north_sales": Path, "south_sales": Path, "price_list": Path, "tax": float, "destination": str},
        steps=[
            Step("north", count_units, {"file": "north_sales"}),
            Step("south", count_units, {"file": "south_sales"}),
            Step("revenue", revenue, {"regions": ["north", "south"]}),
            prices,
            report,
        ],
        cache=folder / "cache.db",
    )
    files = {"north_sales": north, "south_sales": south, "price_list": price_list}
    inputs = {**files, "tax": 0.25, "destination": str(folder / "report.txt")}

    def update(title: str) -> Run:
        run = pipeline.run(inputs, policy=policy)
        print(f"== {title}\n{run}\n\n{run['report'].read_text()}")
        return run

    runs = [update("The first run")]
    south.write_text(south.read_text() + "cocoa,100\n")
    runs.append(update("A late sale in the south"))
    north.write_text("product,units\n" + "coffee,1\n" * 5_000 + "tea,2\n" * 5_000)
    runs.append(update("The north's file is sorted, which changes no total"))
    runs[-1]["report"].unlink()
    runs.append(update("The report is deleted"))
    return runs


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary), *sys.argv[1:2])
