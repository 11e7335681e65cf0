# @package _global_
algorithm: consumption
trainer:
  steps: 32
  episodes: 512
  learning_rate: 0.003
  matrix_learning_rate: 0.02
  select_every: 16
  select_episodes: 256
