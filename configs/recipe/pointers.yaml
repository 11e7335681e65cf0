# @package _global_
trainer:
  steps: 280
  episodes: 16
  matrix_learning_rate: 0.01
  select_every: 40
  select_episodes: 64
