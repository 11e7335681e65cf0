"""Time the active inference engine against jitted pymdp, on the same models and one core.

    python benchmarks/planning.py [--seconds S] [--whole-step-only]

The whole step is predict, infer, score every policy and act. pymdp is timed in two forms: its `Agent`, which gives
every row a copy of the model, and its functions under `vmap`, which can share one. Both are compiled and warmed up
beforehand, and ratios are given against `Agent` and against the faster of the two.
Everything is float32, and results must agree before they are timed.

In the first three tables each side builds its model once, outside the timing, and ours has its input checks on. The
warm-up favours us there: our model keeps the tables derived from it and, for small plans, the unrolled tree, while
pymdp does all its work again at every call. The last table takes that away. Our model is built anew inside every timed
step, with `validate=False` as pymdp checks no values there either; pymdp's arrays are arguments of its compiled step,
so a new model costs it nothing more.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

# Before JAX sizes its thread pool.
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import jax
import jax.numpy as jnp
import numpy as np
import torch
from pymdp import algos, control
from pymdp.agent import Agent
from rich.console import Console
from rich.table import Table

from tensegra.inference import GenerativeModel, decide, expected_free_energy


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


def race(contenders: dict[str, Contender], seconds: float) -> dict[str, float]:
    """Median seconds a call. They take turns, so that a busy moment slows them all."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(3):
        for name, run in contenders.items():
            deadline = time.perf_counter() + seconds / 3
            while (start := time.perf_counter()) < deadline:
                run()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(samples) for name, samples in times.items()}


def compare(title: str, seconds: float, *, whole: bool = True, per_row: bool = False, changing: bool = False) -> Table:
    headings = ["batch,states,obs,actions,horizon", "ours ms", "Agent ms", "vmap ms", "× Agent", "× faster form"]
    table, ratios = Table(*headings, title=title), []
    for size in SIZES:
        arrays = problem(size, per_row)
        mine, peers = ours(size, arrays, whole, changing), theirs(size, whole, per_row)
        for peer in peers.values():
            check_equal(size, mine(), peer())
        ours_time, agent_time, vmap_time = times = race({"ours": mine, **peers}, seconds).values()
        ratios.append((agent_time / ours_time, min(agent_time, vmap_time) / ours_time))
        table.add_row(",".join(map(str, size)), *(f"{1e3 * t:.3f}" for t in times), *(f"{r:.2f}" for r in ratios[-1]))
    means = (f"{statistics.geometric_mean(column):.2f}" for column in zip(*ratios, strict=True))
    table.add_row("geometric mean", "", "", "", *means)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=0.3, help="time given to each contender at each size")
    parser.add_argument("--whole-step-only", action="store_true", help="print the first table alone")
    options = parser.parse_args()
    seconds = options.seconds
    if not seconds >= 0.01:
        parser.error("--seconds must be at least 0.01")
    torch.set_num_threads(1)
    console = Console(width=110)
    console.print(compare("Whole step, one model for the batch", seconds))
    if options.whole_step_only:
        return
    console.print(compare("Policy scoring alone, one model for the batch", seconds, whole=False))
    console.print(compare("Whole step, one model a row", seconds, per_row=True))
    console.print(compare("Whole step, the model changes at every step", seconds, changing=True))


if __name__ == "__main__":
    main()
