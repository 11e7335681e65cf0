"""Time the governor's decision against jitted pymdp, then run it for long, on one core and in CPU time.

    python benchmarks/governor.py [--steps N] [--learn-every K]

A decision is `observe` and `prescribe_policy`, from an observation's name to the finished records: predict, infer,
score 16 plans and choose. pymdp does that arithmetic on the same A, B and C, compiled and warmed up, with its inputs
already on the device; it is timed as an `Agent` and as bare functions. pymdp has no reward, cost or discount, so the
two are first checked to agree with those off. The governor is then timed with them on.

The governor derives its tables when it learns, in `record_outcome`, and pymdp does all its work at every decision. So
an outcome costs many decisions, and has a row of its own.
"""

import argparse
import gc
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import psutil
import torch
from harness import Row, console, one_core, prepare, race, show
from rich.table import Table

from tensegra.errors import install_command
from tensegra.governor import Governor, GovernorConfig
from tensegra.governor.messages import OBSERVATIONS, POLICIES

try:
    import jax
    import jax.numpy as jnp
    from pymdp import algos, control
    from pymdp.agent import Agent
except ModuleNotFoundError as missing:
    sys.exit(f"this benchmark needs {missing.name}: {install_command('bench')}")

TYPICAL = {
    "general_chat": ("EXPLORATION", "EPISTEMIC_EXPLORE"),
    "code_request": ("CODE_GENERATION", "PRAGMATIC_EXECUTE"),
    "math_query": ("REFACTORING", "PRAGMATIC_EXECUTE"),
    "error_log": ("DEBUGGING", "AUDIT_DIAGNOSE"),
    "test_output": ("VERIFICATION", "CONVERGE_CONCLUDE"),
    "architecture_choice": ("DECISION", "CONVERGE_CONCLUDE"),
    "confirmation": ("DECISION", "CONVERGE_CONCLUDE"),
}
WINDOWS = 5


def decision(governor: Governor, observation: str) -> Any:
    return governor.observe(observation), governor.prescribe_policy()


def pymdp_steps(governor: Governor, observation: str) -> dict[str, Callable[[], Any]]:
    """The governor's next decision. Each gives the scores, the belief and the action."""
    model, config = governor.model(), governor.config
    A, B, C = (jnp.asarray(array[0].numpy(), jnp.float32) for array in (model.A, model.B, model.C))
    belief = jnp.asarray(list(governor.get_state().belief_distribution.values()))
    action, seen = jnp.asarray([governor.prescribe_policy().action_index]), jnp.asarray(OBSERVATIONS.index(observation))
    agent = Agent([A], [B], [C], policy_len=config.horizon)
    policies = agent.policies.policy_arr

    def mixed(prior: Any) -> Any:
        return [(1 - config.mixing) * prior[0] + config.mixing / len(belief)]

    @jax.jit
    def as_agent(agent: Any, belief: Any, action: Any, seen: Any) -> Any:
        prior = mixed(agent.update_empirical_prior(action[None], [belief[None, None]]))
        posterior = agent.infer_states([seen[None]], prior)
        chances, scores = agent.infer_policies(posterior)
        return -scores, posterior[0], agent.sample_action(chances)

    @jax.jit
    def as_functions(A: Any, B: Any, C: Any, belief: Any, action: Any, seen: Any) -> Any:
        prior = mixed(control.compute_expected_state([belief], [B], action))
        posterior = algos.run_factorized_fpi([A], [seen], prior, [[0]], distr_obs=False)
        chances, scores = control.update_posterior_policies(
            policies, posterior, [A], [B], [C], jnp.ones(len(policies)), None, None, [[0]], [[0]], gamma=2.0
        )
        return -scores, posterior[0], control.sample_policy(policies, chances)

    wait: Callable[[Any], Any] = jax.block_until_ready
    return {
        "Agent": lambda: wait(as_agent(agent, belief, action, seen)),
        "functions": lambda: wait(as_functions(A, B, C, belief, action, seen)),
    }


def check_agreement() -> dict[str, Callable[[], Any]]:
    plain = Governor(GovernorConfig(R=((0,) * 4,) * 6, cost_weights=(0, 0, 0), drift_weight=0, discount=1))
    plain.observe("error_log")
    peers = pymdp_steps(plain, "code_request")
    state = plain.observe("code_request")
    for peer in peers.values():
        scores, belief, _ = map(np.asarray, peer())
        np.testing.assert_allclose(belief.ravel(), list(state.belief_distribution.values()), atol=1e-5)
        best = scores.reshape(len(POLICIES), -1).min(1)
        np.testing.assert_allclose(best, list(state.expected_free_energy.values()), atol=1e-4)
    return peers


def headline() -> Iterator[Row]:
    # On one core, handing work to a thread only costs pymdp.
    one_core()
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    governor = Governor()
    times = race({"ours": partial(decision, governor, "code_request"), **check_agreement()}, 1.5)
    for form in ("functions", "Agent"):
        yield Row(f"Governor: a decision against pymdp's jitted {form}", times.ratio(form, "ours"), at_least=2)
    yield Row("Governor: a decision", 1e6 * times["ours"], "{:.1f} µs")
    outcome = race({"outcome": partial(governor.record_outcome, "PRAGMATIC_EXECUTE", "test_output", True)}, 0.2)
    yield Row("Governor: learning from an outcome", 1e6 * outcome["outcome"], "{:.0f} µs")


def endurance(governor: Governor, steps: int, learn_every: int) -> Table:
    """Random observations and outcomes, and a new call at every step. After each fifth, it races a new governor."""
    rng, process = np.random.default_rng(0), psutil.Process()
    headings = ("steps", "a step's time over a new governor's", "resident MiB", "Python blocks")
    table, window = Table(*headings, title=f"A long run, with an outcome every {learn_every} steps"), steps // WINDOWS

    def step(governor: Governor, learns: bool) -> None:
        seen, outcome, luck, file = rng.integers([len(OBSERVATIONS)] * 3 + [2**40]).tolist()
        _, prescription = decision(governor, OBSERVATIONS[seen])
        governor.evaluate_action("read_file", "READ", tool_args={"path": f"{file}.py"})
        if learns:
            governor.record_outcome(prescription.action_index, outcome, luck > 2)

    def cycle(governor: Governor) -> None:
        for number in range(learn_every):
            step(governor, learns=number == 0)

    for part in range(WINDOWS):
        for number in range(window):
            step(governor, learns=number % learn_every == 0)
        ratio = race({"old": partial(cycle, governor), "new": partial(cycle, Governor())}, 0.3).ratio("old", "new")
        gc.collect()
        memory = f"{process.memory_info().rss / 2**20:.1f}", f"{sys.getallocatedblocks():,}"
        table.add_row(f"{(part + 1) * window:,}", f"{ratio:.2f}", *memory)
    return table


def check_sound(governor: Governor) -> str:
    model, config = governor.model(), governor.config
    error = max(float((array.sum(0) - 1).abs().max()) for array in (model.A[0], model.B[0]))
    moved = float((model.C[0] - torch.tensor(config.C, dtype=model.dtype)).abs().max())
    assert error < 1e-9, error
    assert moved <= config.preference_limit + 1e-9, moved
    confidences = []
    for observation, expected in TYPICAL.items():
        governor.reset("episode")
        state, prescription = decision(governor, observation)
        assert (state.dominant_regime, prescription.prescribed_action) == expected, (observation, state)
        confidences.append(state.confidence)
    return (
        f"Sound: columns sum to 1 within {error:.0e}, C has moved by at most {moved:.2f}, and each typical "
        f"observation leads to its regime and policy, with confidence of at least {min(confidences):.2f}."
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=100_000, help="of the long run; 0 leaves it out")
    parser.add_argument("--learn-every", type=int, default=20, help="steps between its outcomes; 1 takes minutes")
    options = parser.parse_args()
    if options.learn_every < 1:
        parser.error("--learn-every must be at least 1")
    prepare()
    status = show(headline())
    if options.steps >= WINDOWS:
        console.print(endurance(governor := Governor(), options.steps, options.learn_every))
        console.print(check_sound(governor))
    return status


if __name__ == "__main__":
    sys.exit(main())
