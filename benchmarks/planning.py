"""The active inference engine against jitted pymdp, on the same models and one core.

    python benchmarks/planning.py [--seconds S] [--only CASE ...]

A step is predict, infer, score every policy and act. A gradient is that of a weighted sum of the step's scores, in A, B
and C, with the forward pass included: `torch.autograd.grad` against `jax.grad` under `jax.jit`. An update is that
gradient as training takes it, once for a stretch of several episodes: `filter_sequence` and then `expected_free_energy`
of every posterior, against `lax.scan`. Its 32 episodes and 16 microsteps are the defaults of `algorithm=free_energy`.

pymdp has two forms: its `Agent`, which gives every row a copy of the model, and its functions under `vmap`, which can
share one. Ratios are against the faster of the two at each size. Where factors share a modality, both sides take 16
mean-field iterations; elsewhere pymdp's functions take the one that is needed. Both sides are compiled and warmed up
beforehand. Everything is float32, and results must agree before they are timed.

With a fixed model, each side builds it outside the timing, and ours has its input checks on. With a new model, ours is
built inside every timed call, with `validate=False` as pymdp checks no values there either. pymdp's arrays are
arguments of its compiled call, so it is charged nothing for a new one.

The floor under a gradient is the time that torch's autograd takes over a function that does nothing.
"""

import argparse
import math
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from harness import Row, Times, console, one_core, prepare, race, show
from rich.table import Table

from tensegra.errors import install_command
from tensegra.inference import GenerativeModel, decide, expected_free_energy, filter_sequence

try:
    import jax
    import jax.numpy as jnp
    from equinox import tree_at
    from pymdp import algos, control
    from pymdp.agent import Agent
except ModuleNotFoundError as missing:
    sys.exit(f"this benchmark needs {missing.name}: {install_command('bench')}")


class Size(NamedTuple):
    """With a number for each factor or modality. By default, each modality depends on every factor."""

    batch: int
    states: tuple[int, ...]
    observations: tuple[int, ...]
    controls: tuple[int, ...]
    horizon: int
    dependencies: list[list[int]] | None = None

    def __str__(self) -> str:
        return ",".join([str(self.batch), *("×".join(map(str, sizes)) for sizes in self[1:4]), str(self.horizon)])

    @property
    def parents(self) -> list[list[int]]:
        return self.dependencies or [list(range(len(self.states)))] * len(self.observations)

    @property
    def actions(self) -> int:
        return math.prod(self.controls)


def flat(batch: int, states: int, observations: int, actions: int, horizon: int) -> Size:
    return Size(batch, (states,), (observations,), (actions,), horizon)


SIZES = [
    flat(1, 6, 8, 4, 2),
    flat(1024, 6, 8, 4, 2),
    flat(256, 16, 32, 8, 3),
    flat(64, 16, 32, 8, 4),
    flat(64, 64, 32, 4, 5),
]
# A few agents or a short horizon: the time goes to the calls and not to arithmetic, which suits a compiled step.
SMALL_SIZES = [flat(1, 2, 3, 3, 1), flat(1, 16, 16, 4, 3), flat(16, 6, 8, 4, 2), flat(1, 64, 32, 4, 1)]
ROW_SIZES = [flat(4, 2, 3, 3, 1), flat(16, 6, 8, 4, 2), flat(64, 64, 32, 4, 1), *SIZES[1:3]]
T_MAZE = Size(1, (5, 2), (5, 3, 3), (5, 1), 2, [[0], [0, 1], [0, 1]])
FACTORED_SIZES = [
    Size(1, (2,), (2, 3), (3,), 1),
    Size(1, (2, 2), (3,), (2, 1), 1),
    Size(4, (4, 4, 4), (4, 4, 4), (2, 2, 2), 1, [[0], [1], [2]]),
    T_MAZE,
    T_MAZE._replace(batch=256),
    Size(32, (16, 8, 4), (16, 8), (4, 2, 1), 2),
]
UPDATE_SIZES = [
    flat(32, 2, 3, 3, 1),
    flat(32, 6, 8, 4, 2),
    flat(32, 32, 48, 4, 1),
    flat(32, 16, 16, 4, 3),
    *(size._replace(batch=32) for size in (FACTORED_SIZES[1], T_MAZE)),
]


class Case(NamedTuple):
    title: str
    sizes: list[Size]
    per_row: bool = False
    gradient: bool = False
    time: tuple[int, ...] = ()
    """The length of the time axis, if there is one."""


CASES = {
    "step": Case("A step, one model for the batch", SIZES + SMALL_SIZES),
    "rows": Case("A step, one model a row", ROW_SIZES, per_row=True),
    "factors": Case("A step, several factors or modalities", FACTORED_SIZES),
    "gradient": Case("A gradient, one model for the batch", SIZES[:3] + SMALL_SIZES, gradient=True),
    "gradient-rows": Case("A gradient, one model a row", ROW_SIZES, per_row=True, gradient=True),
    "gradient-factors": Case("A gradient, several factors or modalities", FACTORED_SIZES, gradient=True),
    "update": Case("An update, one gradient for 16 microsteps", UPDATE_SIZES, gradient=True, time=(16,)),
}
# Each contender returns the scores, the belief and the action; or the gradients of A, B and C.
Contender = Callable[[], Any]


def problem(size: Size, case: Case) -> list[Any]:
    """Lists of A, B, C and the last belief; the weight of each score in a loss; the actions and the observations."""
    rng = np.random.default_rng(0)
    lead, each = (size.batch,) if case.per_row else (), (size.batch, *case.time)

    def columns(length: int, *others: int) -> np.ndarray:
        return np.moveaxis(rng.dirichlet(np.ones(length), (*lead, *others)), -1, len(lead))

    A = [columns(n, *(size.states[f] for f in on)) for n, on in zip(size.observations, size.parents, strict=True)]
    B = [columns(n, n, settings) for n, settings in zip(size.states, size.controls, strict=True)]
    C = [rng.normal(size=(*lead, n)) for n in size.observations]
    belief = [rng.dirichlet(np.ones(n), size.batch) for n in size.states]
    weights = rng.dirichlet(np.ones(size.actions**size.horizon), each)
    floats = jax.tree.map(lambda array: np.ascontiguousarray(array, np.float32), [A, B, C, belief, weights])
    return [*floats, rng.integers(size.actions, size=each), [rng.integers(n, size=each) for n in size.observations]]


def ours(size: Size, case: Case, changing: bool) -> Contender:
    *arrays, belief, weights, action, observation = jax.tree.map(torch.from_numpy, problem(size, case))
    learned = [array.requires_grad_(case.gradient) for group in arrays for array in group]
    A, B, C = (group if len(group) > 1 else group[0] for group in arrays)
    belief, observation, on = torch.cat(belief, -1), torch.stack(observation, -1).squeeze(-1), size.dependencies
    kept = GenerativeModel(A, B, C, A_dependencies=on)

    def run() -> Any:
        model = GenerativeModel(A, B, C, A_dependencies=on, validate=False) if changing else kept
        if case.time:
            beliefs = filter_sequence(model, observation, action, start=belief).belief
            return torch.autograd.grad(expected_free_energy(model, beliefs, size.horizon), learned, weights)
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
    A, B, C, belief, weights, action, observation = jax.tree.map(jnp.asarray, problem(size, case))
    action, A_on = jnp.stack(jnp.unravel_index(action, size.controls), -1), size.parents
    agent = Agent(A, B, C, A_dependencies=A_on, policy_len=size.horizon, batch_size=size.batch)
    policies, B_on = agent.policies.policy_arr, agent.B_dependencies
    iterations = agent.num_iter if max(map(len, A_on)) > 1 else 1

    def agent_step(agent: Any, belief: Any, action: Any, observation: Any) -> Any:
        prior = agent.update_empirical_prior(action, [factor[:, None] for factor in belief])
        posterior = agent.infer_states(observation, prior)
        chances, scores = agent.infer_policies(posterior)
        return -scores, [factor[:, -1] for factor in posterior], agent.sample_action(chances)

    def agent_scores(agent: Any, belief: Any, *happened: Any) -> Any:
        if not case.time:
            return agent_step(agent, belief, *happened)[0]
        by_time = jax.tree.map(lambda array: array.swapaxes(0, 1), happened)
        return jax.lax.scan(lambda last, now: agent_step(agent, last, *now)[1::-1], belief, by_time)[1].swapaxes(0, 1)

    def row_filter(A: Any, B: Any, belief: Any, action: Any, observation: Any) -> Any:
        prior = control.compute_expected_state(belief, B, action)
        return algos.run_factorized_fpi(A, observation, prior, A_on, iterations, distr_obs=False)

    def row_plan(A: Any, B: Any, C: Any, posterior: Any) -> Any:
        habits = jnp.ones(len(policies))
        return control.update_posterior_policies(
            policies, posterior, A, B, C, habits, None, None, A_on, B_on, gamma=1.0
        )

    def row_step(A: Any, B: Any, C: Any, *rest: Any) -> Any:
        chances, scores = row_plan(A, B, C, posterior := row_filter(A, B, *rest))
        return -scores, posterior, control.sample_policy(policies, chances)

    def row_scores(A: Any, B: Any, C: Any, belief: Any, *happened: Any) -> Any:
        if not case.time:
            return row_step(A, B, C, belief, *happened)[0]
        posteriors = jax.lax.scan(lambda last, now: (row_filter(A, B, last, *now),) * 2, belief, happened)[1]
        return -jax.vmap(lambda posterior: row_plan(A, B, C, posterior)[1])(posteriors)

    axes = (0 if case.per_row else None,) * 3 + (0,) * 3

    def agent_loss(A: Any, B: Any, C: Any, weights: Any, *rest: Any) -> Any:
        copies = jax.tree.map(lambda x: x if case.per_row else jnp.broadcast_to(x, (size.batch, *x.shape)), (A, B, C))
        return (weights * agent_scores(tree_at(lambda x: (x.A, x.B, x.C), agent, copies), *rest)).sum()

    def functions_loss(A: Any, B: Any, C: Any, weights: Any, *rest: Any) -> Any:
        return (weights * jax.vmap(row_scores, axes)(A, B, C, *rest)).sum()

    def compiled(function: Any, *model: Any) -> Contender:
        """Its arguments and results are flat, since JAX would take longer over a nest."""
        arguments, nest = jax.tree.flatten((*model, belief, action, observation))
        call = jax.jit(lambda *leaves: tuple(jax.tree.leaves(function(*jax.tree.unflatten(nest, leaves)))))
        return lambda: jax.block_until_ready(call(*arguments))

    if not case.gradient:
        return {"Agent": compiled(agent_step, agent), "vmap": compiled(jax.vmap(row_step, axes), A, B, C)}
    losses = {"Agent": agent_loss, "vmap": functions_loss}
    return {name: compiled(jax.grad(loss, (0, 1, 2)), A, B, C, weights) for name, loss in losses.items()}


def check_equal(size: Size, case: Case, mine: Any, peer: Any) -> None:
    if case.gradient:
        for left, right in zip(mine, peer, strict=True):
            np.testing.assert_allclose(left.numpy(), right, atol=1e-3 * float(left.abs().max()), rtol=0)
        return
    scores, *belief, controls = map(np.asarray, peer)
    for left, right in zip(mine[:2], (scores, np.concatenate(belief, -1)), strict=True):
        np.testing.assert_allclose(left.numpy(), right, atol=1e-4, rtol=0)
    # Rounding may split a near tie either way, so compare what the two actions score.
    best = mine[0].numpy().reshape(size.batch, size.actions, -1).min(-1)
    rows, action = np.arange(size.batch), np.ravel_multi_index(controls.T, size.controls)
    np.testing.assert_allclose(best[rows, mine[2].numpy()], best[rows, action], atol=1e-4, rtol=0)


def compare(case: Case, seconds: float) -> dict[str, Times]:
    found = {}
    for size in case.sizes:
        mine, peers = {"ours": ours(size, case, False), "changing": ours(size, case, True)}, theirs(size, case)
        for expected in [peer() for peer in peers.values()]:
            for run in mine.values():
                check_equal(size, case, run(), expected)
        found[str(size)] = race(mine | peers | ({"floor": floor()} if case.gradient else {}), seconds, rounds=3)
    return found


def faster(times: Times) -> str:
    return min(("Agent", "vmap"), key=times.__getitem__)


def speeds(times: Times) -> tuple[float, float, float]:
    """Against `Agent`, against the faster form, and against the faster form with a new model at every step."""
    return times.ratio("Agent", "ours"), times.ratio(faster(times), "ours"), times.ratio(faster(times), "changing")


def means(found: dict[str, Times]) -> list[float]:
    return [statistics.geometric_mean(column) for column in zip(*map(speeds, found.values()), strict=True)]


def detail(case: Case, found: dict[str, Times]) -> Table:
    names = ["ours", "Agent", "vmap", *["floor"] * case.gradient]
    headings = *(f"{name} ms" for name in names), "× Agent", "× faster form", "the same, new model"
    table = Table("batch,states,obs,actions,horizon", *headings, title=case.title)
    for size, times in found.items():
        milliseconds = (f"{1e3 * times[name]:.3f}" for name in names)
        table.add_row(size, *milliseconds, *(f"{ratio:.2f}" for ratio in speeds(times)))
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
            agent, fastest, _ = means({str(size): found[str(size)] for size in SIZES})
            yield Row(f"Planning: speed against pymdp's Agent, mean of {len(SIZES)} sizes", agent, at_least=15)
            yield Row("Planning: the same against its faster form, mostly vmap", fastest, at_least=15)
        yield Row(f"Planning. {case.title}, new each time: mean of {len(found)} sizes", means(found)[2])
        yield Row(
            "Planning. The worst of those, fixed or new",
            min(min(speeds(times)) for times in found.values()),
            at_least=1,
        )
        if case.gradient and not case.time:
            most = min(times.ratio(faster(times), "floor") for times in found.values())
            yield Row("Planning. The most that any use of autograd could reach, at its worst size", most)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=0.5, help="time given to each size")
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES, help="the cases to time")
    options = parser.parse_args()
    prepare()
    return show(list(headline(options.seconds, options.only, console.print)))


if __name__ == "__main__":
    sys.exit(main())
