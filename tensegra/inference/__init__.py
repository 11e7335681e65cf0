"""Active inference on discrete models: one batched, differentiable engine.

Filtering is `predict` and `infer`. Planning is open-loop (`expected_free_energy`) or closed-loop with leaf values.
Learning is by counts (`Dirichlet`) or by gradient (`LearnableModel`). `AgentRuntime` steps one agent in plain numbers.

A belief is `[*batch, Σ states]`, with the factors side by side. A hard observation is integers `[*batch]` or `[*batch,
modality]`, and a soft one is distributions `[*batch, Σ observations]`. An action is one integer for all controls, the
first slowest. pymdp's forms are taken as they are. Probabilities are raised to 1e-16 before a logarithm, where pymdp's
floor is about 1e-7, so the two differ on impossible observations.

A distribution must sum to within 5e-4 of 1, and is not renormalised. A model may have 65,536 actions. An open-loop plan
may have a horizon of 1,000, a closed-loop plan a depth of 100, and either 2³⁰ numbers.
"""

from tensegra.inference.closed_loop import closed_loop_free_energy
from tensegra.inference.dirichlet import Dirichlet
from tensegra.inference.filtering import Filtered, filter_sequence, infer, predict, variational_free_energy
from tensegra.inference.learnable import LearnableModel
from tensegra.inference.leaves import LeafValues, fully_observed_values
from tensegra.inference.model import GenerativeModel
from tensegra.inference.objective import Objective
from tensegra.inference.open_loop import Decision, action_log_probabilities, best_action, decide, expected_free_energy
from tensegra.inference.point_based import finite_horizon_values, point_based_values
from tensegra.inference.runtime.agent import AgentRuntime, run_n_steps, run_until_convergence
from tensegra.inference.runtime.config import AgentConfig
from tensegra.inference.runtime.matrices import free_energy, kl_divergence
from tensegra.inference.runtime.records import AgentStep, EpisodeMetrics, EpisodeResult, MultiEpisodeResult, RunMetrics

__all__ = [
    "AgentConfig",
    "AgentRuntime",
    "AgentStep",
    "Decision",
    "Dirichlet",
    "EpisodeMetrics",
    "EpisodeResult",
    "Filtered",
    "GenerativeModel",
    "LeafValues",
    "LearnableModel",
    "MultiEpisodeResult",
    "Objective",
    "RunMetrics",
    "action_log_probabilities",
    "best_action",
    "closed_loop_free_energy",
    "decide",
    "expected_free_energy",
    "filter_sequence",
    "finite_horizon_values",
    "free_energy",
    "fully_observed_values",
    "infer",
    "kl_divergence",
    "point_based_values",
    "predict",
    "run_n_steps",
    "run_until_convergence",
    "variational_free_energy",
]
