"""Learning: one trainer, and the algorithms that give it losses."""

from tensegra.training.imitation import Imitation
from tensegra.training.improvement import Improvement
from tensegra.training.ppo import PPO
from tensegra.training.supervised import Supervised
from tensegra.training.trainer import Algorithm, TrainerConfig, Update, train

__all__ = ["PPO", "Algorithm", "Imitation", "Improvement", "Supervised", "TrainerConfig", "Update", "train"]
