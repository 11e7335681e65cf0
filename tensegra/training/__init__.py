"""Learning: one trainer, and the algorithms that give it losses."""

from tensegra.training.consumption import Consumption
from tensegra.training.imitation import Imitation
from tensegra.training.improvement import Improvement
from tensegra.training.model_learning import ModelLearning
from tensegra.training.ppo import PPO
from tensegra.training.progress import Update
from tensegra.training.resume import SaveEvery
from tensegra.training.supervised import Supervised
from tensegra.training.trainer import Algorithm, TrainerConfig, train

__all__ = [
    "PPO",
    "Algorithm",
    "Consumption",
    "Imitation",
    "Improvement",
    "ModelLearning",
    "SaveEvery",
    "Supervised",
    "TrainerConfig",
    "Update",
    "train",
]
