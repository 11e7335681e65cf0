"""The active inference engine against jitted pymdp, on the same models and one core.

    python benchmarks/planning.py [--seconds S] [--only step|rows|gradient|gradient-rows ...]

A step is predict, infer, score every policy and act. A gradient is that of a weighted sum of the step's scores, in A, B
and C, with the forward pass included: `torch.autograd.grad` against `jax.grad` under `jax.jit`. Each is timed with one
model for the batch, and with one model a row. pymdp has two forms: its `Agent`, which gives every row a copy of the
model, and its functions under `vmap`, which can share one. Ratios are against the faster of the two at each size. Both
sides are compiled and warmed up beforehand. Everything is float32, and results must agree before they are timed.

With a fixed model, each side builds it outside the timing, and ours has its input checks on. With a new model, ours is
built inside every timed call, with `validate=False` as pymdp checks no values there either. pymdp's arrays are
arguments of its compiled call, so it is charged nothing for a new one.

The floor under a gradient is the time that torch's autograd takes over a function that does nothing.
"""

import argparse
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from harness import Row, Times, console, one_core, prepare, race, show
from rich.table import Table

from tensegra.errors import install_command
from tensegra.inference import GenerativeModel, decide

try:
    import jax
    import jax.numpy as jnp
    from equinox import tree_at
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
# A few agents or a short horizon: the time goes to the calls and not to arithmetic, which suits a compiled step.
SMALL_SIZES = [Size(1, 2, 3, 3, 1), Size(1, 16, 16, 4, 3), Size(16, 6, 8, 4, 2), Size(1, 64, 32, 4, 1)]
ROW_SIZES = [Size(4, 2, 3, 3, 1), Size(16, 6, 8, 4, 2), Size(64, 64, 32, 4, 1), *SIZES[1:3]]


class Case(NamedTuple):
    title: str
    sizes: list[Size]
    per_row: bool = False
    gradient: bool = False


CASES = {
    "step": Case("A step, one model for the batch", SIZES + SMALL_SIZES),
    "rows": Case("A step, one model a row", ROW_SIZES, per_row=True),
    "gradient": Case("A gradient, one model for the batch", SIZES[:3] + SMALL_SIZES, gradient=True),
    "gradient-rows": Case("A gradient, one model a row", ROW_SIZES, per_row=True, gradient=True),
}
# Each contender returns the scores, the belief and the action; or the gradients of A, B and C.
Contender = Callable[[], Any]


def problem(size: Size, per_row: bool) -> list[np.ndarray]:
    """A, B, C, the last belief, the weight of each score in a loss, the last action and the new observation."""
    rng = np.random.default_rng(0)
    lead = (size.batch,) if per_row else ()
    A = np.moveaxis(rng.dirichlet(np.ones(size.observations), (*lead, size.states)), -1, -2)
    B = np.moveaxis(rng.dirichlet(np.ones(size.states), (*lead, size.states, size.actions)), -1, -3)
    C = rng.normal(size=(*lead, size.observations))
    belief = rng.dirichlet(np.ones(size.states), size.batch)
    weights = rng.dirichlet(np.ones(size.actions**size.horizon), size.batch)
    floats = [np.ascontiguousarray(array, np.float32) for array in (A, B, C, belief, weights)]
    return [*floats, rng.integers(size.actions, size=size.batch), rng.integers(size.observations, size=size.batch)]


def ours(size: Size, case: Case, changing: bool) -> Contender:
    A, B, C, belief, weights, action, observation = map(torch.from_numpy, problem(size, case.per_row))
    learned = [array.requires_grad_(case.gradient) for array in (A, B, C)]
    kept = GenerativeModel(A, B, C)

    def run() -> Any:
        model = GenerativeModel(A, B, C, validate=False) if changing else kept
        step = decide(model, belief, action, observation, size.horizon)
        if case.gradient:
            return torch.autograd.grad(step.expected_free_energy, learned, weights)
        return step.expected_free_energy, step.belief, step.action

    return run


class Nothing(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arrays: torch.Tensor) -> torch.Tensor:
        return torch.empty(1)

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return upstream, upstream, upstream


def floor() -> Contender:
    learned, weights = [torch.ones(1, requires_grad=True) for _ in "ABC"], torch.ones(1)
    return lambda: torch.autograd.grad(Nothing.apply(*learned), learned, weights)


def theirs(size: Size, case: Case) -> dict[str, Contender]:
    A, B, C, belief, weights, action, observation = map(jnp.asarray, problem(size, case.per_row))
    action = action[:, None]
    agent = Agent([A], [B], [C], policy_len=size.horizon, batch_size=size.batch)
    policies = agent.policies.policy_arr

    def agent_step(agent: Any, belief: Any, action: Any, observation: Any) -> Any:
        posterior = agent.infer_states([observation], agent.update_empirical_prior(action, [belief[:, None]]))
        chances, scores = agent.infer_policies(posterior)
        return -scores, posterior[0][:, -1], agent.sample_action(chances)[:, 0]

    def row_step(A: Any, B: Any, C: Any, belief: Any, action: Any, observation: Any) -> Any:
        prior = control.compute_expected_state([belief], [B], action)
        posterior = algos.run_factorized_fpi([A], [observation], prior, [[0]], distr_obs=False)
        chances, scores = control.update_posterior_policies(
            policies, posterior, [A], [B], [C], jnp.ones(len(policies)), None, None, [[0]], [[0]], gamma=1.0
        )
        return -scores, posterior[0], control.sample_policy(policies, chances)[0]

    functions_step = jax.vmap(row_step, (0 if case.per_row else None,) * 3 + (0,) * 3)

    def agent_loss(A: Any, B: Any, C: Any, weights: Any, *rest: Any) -> Any:
        copies = tuple([x if case.per_row else jnp.broadcast_to(x, (size.batch, *x.shape))] for x in (A, B, C))
        return (weights * agent_step(tree_at(lambda x: (x.A, x.B, x.C), agent, copies), *rest)[0]).sum()

    def functions_loss(A: Any, B: Any, C: Any, weights: Any, *rest: Any) -> Any:
        return (weights * functions_step(A, B, C, *rest)[0]).sum()

    def compiled(function: Any, *model: Any) -> Contender:
        call, arguments = jax.jit(function), (*model, belief, action, observation)
        return lambda: jax.block_until_ready(call(*arguments))

    if not case.gradient:
        return {"Agent": compiled(agent_step, agent), "vmap": compiled(functions_step, A, B, C)}
    losses = {"Agent": agent_loss, "vmap": functions_loss}
    return {name: compiled(jax.grad(loss, (0, 1, 2)), A, B, C, weights) for name, loss in losses.items()}


def check_equal(size: Size, case: Case, mine: Any, peer: Any) -> None:
    if case.gradient:
        for left, right in zip(mine, peer, strict=True):
            np.testing.assert_allclose(left.numpy(), right, atol=1e-3 * float(left.abs().max()), rtol=0)
        return
    for left, right in zip(mine[:2], peer[:2], strict=True):
        np.testing.assert_allclose(left.numpy(), right, atol=1e-4, rtol=0)
    # Rounding may split a near tie either way, so compare what the two actions score.
    best = mine[0].numpy().reshape(size.batch, size.actions, -1).min(-1)
    rows = np.arange(size.batch)
    np.testing.assert_allclose(best[rows, mine[2].numpy()], best[rows, np.asarray(peer[2])], atol=1e-4, rtol=0)


def compare(case: Case, seconds: float) -> dict[Size, Times]:
    found = {}
    for size in case.sizes:
        mine, peers = {"ours": ours(size, case, False), "changing": ours(size, case, True)}, theirs(size, case)
        for expected in [peer() for peer in peers.values()]:
            for run in mine.values():
                check_equal(size, case, run(), expected)
        found[size] = race(mine | peers | ({"floor": floor()} if case.gradient else {}), seconds, rounds=3)
    return found


def speeds(times: Times) -> tuple[float, float, float]:
    """Against `Agent`, against the faster form, and against the faster form with a new model at every step."""
    faster = min(("Agent", "vmap"), key=times.__getitem__)
    return times.ratio("Agent", "ours"), times.ratio(faster, "ours"), times.ratio(faster, "changing")


def means(found: dict[Size, Times]) -> list[float]:
    return [statistics.geometric_mean(column) for column in zip(*map(speeds, found.values()), strict=True)]


def detail(case: Case, found: dict[Size, Times]) -> Table:
    names = ["ours", "Agent", "vmap", *["floor"] * case.gradient]
    headings = *(f"{name} ms" for name in names), "× Agent", "× faster form", "the same, new model"
    table = Table("batch,states,obs,actions,horizon", *headings, title=case.title)
    for size, times in found.items():
        milliseconds = (f"{1e3 * times[name]:.3f}" for name in names)
        table.add_row(",".join(map(str, size)), *milliseconds, *(f"{ratio:.2f}" for ratio in speeds(times)))
    table.add_row("geometric mean", *[""] * len(names), *(f"{mean:.2f}" for mean in means(found)))
    return table


def headline(
    seconds: float = 0.3, cases: Iterable[str] = ("step", "rows"), report: Callable[[Table], None] = lambda table: None
) -> Iterator[Row]:
    one_core()
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # On one core, handing work to a thread only costs pymdp.
    for name in cases:
        report(detail(case := CASES[name], found := compare(case, seconds)))
        if name == "step":
            agent, faster, _ = means({size: found[size] for size in SIZES})
            yield Row(f"Planning: speed against pymdp's Agent, mean of {len(SIZES)} sizes", agent, at_least=15)
            yield Row("Planning: the same against its faster form, mostly vmap", faster, at_least=15)
        yield Row(f"Planning. {case.title}, new each time: mean of {len(found)} sizes", means(found)[2])
        yield Row(
            "Planning. The worst of those, fixed or new",
            min(min(speeds(times)) for times in found.values()),
            at_least=1,
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=0.5, help="time given to each size")
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES, help="the cases to time")
    options = parser.parse_args()
    prepare()
    return show(list(headline(options.seconds, options.only, console.print)))


if __name__ == "__main__":
    sys.exit(main())
