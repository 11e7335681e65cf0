"""How a fully cached pipeline's time grows with its length, and what watching costs a step.

Run `python benchmarks/pipeline.py`. Times are CPU seconds within this one process, so other jobs matter little.
"""

import sys
from collections.abc import Iterator

from harness import Row, prepare, race, show

from tensegra.envs.workflow.tools import Pipeline, Step


def following(before: int) -> int:
    return before + 1


def chain(length: int) -> Pipeline:
    steps = [Step(f"s{place + 1}", following, {"before": f"s{place}"}) for place in range(length)]
    return Pipeline({"s0": int}, steps)


def growth(policy: str, rounds: int = 5) -> float:
    def cached(length):
        pipeline = chain(length)
        pipeline.run({"s0": 0})
        run = pipeline.run({"s0": 0})
        assert (run[f"s{length}"], run.computed) == (length, [])
        return lambda: pipeline.run({"s0": 0}, policy=policy)

    return race({"short": cached(200), "long": cached(2000)}, rounds=rounds).ratio("long", "short")


def headline() -> Iterator[Row]:
    yield Row("A cached chain of 2,000 steps against one of 200", growth("validate_all"), "{:.1f}×", at_most=15)


def others() -> Iterator[Row]:
    yield Row("The same, under the policy cost_aware", growth("cost_aware", rounds=1), "{:.1f}×")
    times = race({"computed": lambda: chain(200).run({"s0": 0})})
    yield Row("To declare, watch and store one step", times["computed"] / 200 * 1e3, "{:.1f} ms")


if __name__ == "__main__":
    prepare()
    sys.exit(show([*headline(), *others()]))
