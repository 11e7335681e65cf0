# @package _global_
imitation:
  guided: 0.2
  window: 1  # an observation holds the whole public history, so no gradient needs to reach back
trainer:
  steps: 50
  episodes: 256
  learning_rate: 0.003
  matrix_learning_rate: 0.02
  select_every: 25
  select_episodes: 256
