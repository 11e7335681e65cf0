"""Learning: one trainer, and the algorithms that give it losses."""

from tensegra.training.algorithm import Algorithm, ChecksSetup, Setup, Stateful
from tensegra.training.answers import Answers
from tensegra.training.free_energy import FreeEnergy
from tensegra.training.imitation import Imitation, regret_loss
from tensegra.training.improvement import Improvement
from tensegra.training.ppo import PPO
from tensegra.training.progress import Update
from tensegra.training.resume import SaveEvery
from tensegra.training.supervised import Supervised
from tensegra.training.trainer import TrainerConfig, train

__all__ = [
    "PPO",
    "Algorithm",
    "Answers",
    "ChecksSetup",
    "FreeEnergy",
    "Imitation",
    "Improvement",
    "SaveEvery",
    "Setup",
    "Stateful",
    "Supervised",
    "TrainerConfig",
    "Update",
    "regret_loss",
    "train",
]
