# @package _global_
algorithm: supervised
episodes: 64
trainer:
  steps: 40
  episodes: 8
  learning_rate: 0.1
  matrix_learning_rate: 0.0
  select_every: 1000  # the last update is kept: selecting among others would cost as much as training
  select_episodes: 8
