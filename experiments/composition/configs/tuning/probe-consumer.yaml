# @package _global_
algorithm: consumption
trainer:
  steps: 24
  episodes: 1024
  learning_rate: 0.003
  matrix_learning_rate: 0.02
  weight_decay: 0.8  # far more than the trained factors need; it helps on combinations
  select_every: 24  # the rates decay to nearly nothing, so the last weights are the best
  select_episodes: 64
