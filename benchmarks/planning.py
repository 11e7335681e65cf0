"""The active inference engine against jitted pymdp, on the same models and one core.

    python benchmarks/planning.py [--seconds S] [--whole-step-only]

The whole step is predict, infer, score every policy and act. pymdp is timed in two forms: its `Agent`, which gives
every row a copy of the model, and its functions under `vmap`, which can share one. Both are compiled and warmed up
beforehand. Everything is float32, and results must agree before they are timed.

Each side builds its model once, outside the timing, and ours has its input checks on. That favours us: our model keeps
what it derives, while pymdp does all its work again at every call. Where the model changes, ours is built anew inside
every timed step, with `validate=False` as pymdp checks no values there either; pymdp's arrays are arguments of its
compiled step, so a new model costs it nothing more.
"""

import argparse
import os
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

# NumPy sizes its pool on import, and a second thread's waiting would be counted as our time.
os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
import torch
from harness import Row, Times, array_bytes, console, one_core, prepare, race, show
from rich.table import Table

from tensegra.errors import install_command
from tensegra.inference import GenerativeModel, decide, expected_free_energy

try:
    import jax
    import jax.numpy as jnp
    from pymdp import algos, control
    from pymdp.agent import Agent
except ModuleNotFoundError as missing:
    sys.exit(f"this benchmark needs {missing.name}: {install_command('bench')}")


class Size(NamedTuple):
    batch: int
    states: int
    observations: int
    actions: int
    horizon: int


SIZES = [
    Size(1, 6, 8, 4, 2),
    Size(1024, 6, 8, 4, 2),
    Size(256, 16, 32, 8, 3),
    Size(64, 16, 32, 8, 4),
    Size(64, 64, 32, 4, 5),
]
# A few agents and a short horizon: the time goes to the calls and not to arithmetic, which suits a compiled step.
SMALL_SIZES = [Size(1, 2, 3, 3, 1), Size(1, 6, 8, 4, 2), Size(1, 16, 16, 4, 3), Size(16, 6, 8, 4, 2)]
# Each contender returns (scores, ...) with the belief and the action after them in a whole step.
Contender = Callable[[], Any]


def problem(size: Size, per_row: bool) -> list[np.ndarray]:
    """A, B, C, then the last belief, the last action and the new observation."""
    rng = np.random.default_rng(0)
    lead = (size.batch,) if per_row else ()
    A = np.moveaxis(rng.dirichlet(np.ones(size.observations), (*lead, size.states)), -1, -2)
    B = np.moveaxis(rng.dirichlet(np.ones(size.states), (*lead, size.states, size.actions)), -1, -3)
    C = rng.normal(size=(*lead, size.observations))
    belief = rng.dirichlet(np.ones(size.states), size.batch)
    floats = [np.ascontiguousarray(array, np.float32) for array in (A, B, C, belief)]
    return [*floats, rng.integers(size.actions, size=size.batch), rng.integers(size.observations, size=size.batch)]


def ours(size: Size, arrays: list[np.ndarray], whole: bool, changing: bool) -> Contender:
    A, B, C, belief, action, observation = map(torch.from_numpy, arrays)
    kept = GenerativeModel(A, B, C)

    def run() -> Any:
        model = GenerativeModel(A, B, C, validate=False) if changing else kept
        if not whole:
            return (expected_free_energy(model, belief, size.horizon),)
        decision = decide(model, belief, action, observation, size.horizon)
        return decision.expected_free_energy, decision.belief, decision.action

    return run


@cache
def theirs(size: Size, whole: bool, per_row: bool) -> dict[str, Contender]:
    """Kept between tables, since compiling takes longer than timing."""
    A, B, C, belief, action, observation = map(jnp.asarray, problem(size, per_row))
    action = action[:, None]
    agent = Agent([A], [B], [C], policy_len=size.horizon, batch_size=size.batch)
    policies = agent.policies.policy_arr

    def agent_step(agent: Any, belief: Any, action: Any, observation: Any) -> Any:
        if not whole:
            return (-agent.infer_policies([belief[:, None]])[1],)
        posterior = agent.infer_states([observation], agent.update_empirical_prior(action, [belief[:, None]]))
        chances, scores = agent.infer_policies(posterior)
        return -scores, posterior[0][:, -1], agent.sample_action(chances)[:, 0]

    def row_step(A: Any, B: Any, C: Any, belief: Any, action: Any, observation: Any) -> Any:
        posterior = [belief]
        if whole:
            prior = control.compute_expected_state(posterior, [B], action)
            posterior = algos.run_factorized_fpi([A], [observation], prior, [[0]], distr_obs=False)
        chances, scores = control.update_posterior_policies(
            policies, posterior, [A], [B], [C], jnp.ones(len(policies)), None, None, [[0]], [[0]], gamma=1.0
        )
        return (-scores, posterior[0], control.sample_policy(policies, chances)[0]) if whole else (-scores,)

    model_axis = 0 if per_row else None
    as_agent, as_functions = jax.jit(agent_step), jax.jit(jax.vmap(row_step, (model_axis,) * 3 + (0,) * 3))
    wait: Callable[[Any], Any] = jax.block_until_ready
    return {
        "Agent": lambda: wait(as_agent(agent, belief, action, observation)),
        "vmap": lambda: wait(as_functions(A, B, C, belief, action, observation)),
    }


def check_equal(size: Size, mine: Any, peer: Any) -> None:
    for left, right in zip(mine[:2], peer[:2], strict=True):
        np.testing.assert_allclose(left.numpy(), right, atol=1e-4, rtol=0)
    if len(mine) == 3:
        # Rounding may split a near tie either way, so compare what the two actions score.
        best = mine[0].numpy().reshape(size.batch, size.actions, -1).min(-1)
        rows = np.arange(size.batch)
        np.testing.assert_allclose(best[rows, mine[2].numpy()], best[rows, np.asarray(peer[2])], atol=1e-4, rtol=0)


def compare(
    seconds: float, sizes: list[Size] = SIZES, *, whole: bool = True, per_row: bool = False
) -> dict[Size, Times]:
    found = {}
    for size in sizes:
        arrays, peers = problem(size, per_row), theirs(size, whole, per_row)
        mine = {"ours": ours(size, arrays, whole, False), "changing": ours(size, arrays, whole, True)}
        for peer in peers.values():
            for run in mine.values():
                check_equal(size, run(), peer())
        found[size] = race(mine | peers, seconds, rounds=3)
    return found


def speeds(times: Times) -> tuple[float, float, float]:
    """Against `Agent`, against the faster form, and against the faster form with a new model at every step."""
    faster = min(("Agent", "vmap"), key=times.__getitem__)
    return times.ratio("Agent", "ours"), times.ratio(faster, "ours"), times.ratio(faster, "changing")


def means(found: dict[Size, Times]) -> list[float]:
    return [statistics.geometric_mean(column) for column in zip(*map(speeds, found.values()), strict=True)]


def detail(title: str, found: dict[Size, Times]) -> Table:
    headings = "batch,states,obs,actions,horizon", "ours ms", "Agent ms", "vmap ms", "× Agent", "× faster form"
    table = Table(*headings, "the same, model changing", title=title)
    for size, times in found.items():
        milliseconds = (f"{1e3 * times[name]:.3f}" for name in ("ours", "Agent", "vmap"))
        table.add_row(",".join(map(str, size)), *milliseconds, *(f"{ratio:.2f}" for ratio in speeds(times)))
    table.add_row("geometric mean", "", "", "", *(f"{mean:.2f}" for mean in means(found)))
    return table


def headline(seconds: float = 0.5, report: Callable[[Table], None] = lambda table: None) -> Iterator[Row]:
    one_core()
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # On one core, handing work to a thread only costs pymdp.
    report(detail("Whole step, one model for the batch", found := compare(seconds)))
    agent, faster, changing = means(found)
    peak = max(array_bytes(ours(size, problem(size, False), True, True)) for size in SIZES)
    yield Row("Planning: speed against pymdp's Agent, mean of 5 sizes", agent, at_least=15, peak=peak)
    yield Row("Planning: the same against its faster form, mostly vmap", faster, at_least=15, peak=peak)
    yield Row("Planning: the same with a new model at every step", changing, peak=peak)
    report(detail("Whole step, small models", small := compare(seconds, SMALL_SIZES)))
    for column, model in ((1, "a fixed model"), (2, "a new model at every step")):
        name = f"Planning: against the faster form with {model}"
        yield Row(f"{name}, mean of {len(small)} small sizes", means(small)[column])
        yield Row(f"{name}, worst size", min(speeds(times)[column] for times in (found | small).values()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=1.0, help="time given to each size")
    parser.add_argument("--whole-step-only", action="store_true", help="leave out scoring alone and one model a row")
    options = parser.parse_args()
    prepare()
    rows = list(headline(options.seconds, console.print))
    if not options.whole_step_only:
        console.print(detail("Policy scoring alone, one model for the batch", compare(options.seconds, whole=False)))
        console.print(detail("Whole step, one model a row", compare(options.seconds, per_row=True)))
    return show(rows)


if __name__ == "__main__":
    sys.exit(main())
