# @package _global_
algorithm: supervised
trainer:
  steps: 100
  episodes: 128
  learning_rate: 0.03
  select_every: 20
  select_episodes: 256
