"""Choosing a policy for each episode from its public features, without ever seeing that episode's outcomes."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

FOLDS = 5
RANDOM_FEATURES = 256
# Ridge penalties, relative to the number of episodes fitted.
PENALTIES = (10.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.001)


@dataclass(frozen=True, eq=False)
class Choices:
    """For each episode: its fold, and two choices made from the other folds alone."""

    fold: Int[np.ndarray, " episode"]
    fixed: Int[np.ndarray, " episode"]
    """The simple policy with the best mean."""
    selected: Int[np.ndarray, " episode"]
    """The policy with the best predicted utility."""


def cross_fit(
    features: Float[np.ndarray, "episode feature"], utility: Float[np.ndarray, "episode policy"], simple: int
) -> Choices:
    """Choose a policy for each episode by cross-fitted ridge regression of utility on the features.

    The first `simple` policies are those among which the fixed choice is made. The selector may choose any.
    """
    fold = np.arange(len(features)) % FOLDS
    fixed, selected = np.empty_like(fold), np.empty_like(fold)
    # Luck that all policies share says nothing about which to choose.
    advantage = utility - utility.mean(1, keepdims=True)
    for outer in range(FOLDS):
        inner = fold != outer
        basis = _expand(features, inner)
        fixed[~inner] = utility[inner, :simple].mean(0).argmax()
        setting = _tune(basis[inner], advantage[inner], fold[inner])
        selected[~inner] = _choose(basis[inner], advantage[inner], basis[~inner])[setting]
    return Choices(fold, fixed, selected)


def _expand(
    features: Float[np.ndarray, "episode feature"], fitted: np.ndarray
) -> Float[np.ndarray, "episode expanded"]:
    """Standardised features, and a fixed random ReLU layer of them, which lets a linear fit see interactions."""
    spread = features[fitted].std(0)
    varying = spread > 1e-9 * np.abs(features[fitted]).max(0)
    standard = (features[:, varying] - features[fitted][:, varying].mean(0)) / spread[varying]
    generator, width = np.random.default_rng(0), standard.shape[1]
    # Each unit reads about three features, so that the few that matter are not drowned by the rest.
    weights = generator.normal(size=(width, RANDOM_FEATURES))
    weights *= generator.random(weights.shape) * width < 3
    weights /= np.linalg.norm(weights, axis=0).clip(min=1e-9)
    return np.hstack([standard, np.maximum(standard @ weights + generator.uniform(-1, 1, RANDOM_FEATURES), 0)])


def _tune(
    basis: Float[np.ndarray, "episode expanded"],
    advantage: Float[np.ndarray, "episode policy"],
    fold: Int[np.ndarray, " episode"],
) -> int:
    """The setting whose choices earn most on the inner folds. A tie goes to the simpler."""
    earned = np.zeros(1 + len(PENALTIES))
    for held in (fold == number for number in np.unique(fold)):
        choices = _choose(basis[~held], advantage[~held], basis[held])
        earned += np.take_along_axis(advantage[held].T, choices, 0).sum(1)
    return int(earned.argmax())


def _choose(
    basis: Float[np.ndarray, "episode expanded"],
    advantage: Float[np.ndarray, "episode policy"],
    new: Float[np.ndarray, "new expanded"],
) -> Int[np.ndarray, "setting new"]:
    """The predicted best policy under each setting: first ignoring the features, then by ridge at each penalty."""
    centre, mean = basis.mean(0), advantage.mean(0)
    centred = basis - centre
    variances, axes = np.linalg.eigh(centred.T @ centred / len(basis))
    covariance, projected = axes.T @ (centred.T @ (advantage - mean)) / len(basis), (new - centre) @ axes
    gains = [projected @ (covariance / (variances + penalty)[:, None]) for penalty in (np.inf, *PENALTIES)]
    return np.stack([(mean + gain).argmax(1) for gain in gains])
