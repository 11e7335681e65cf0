# @package _global_
algorithm: supervised
trainer:
  steps: 100
  learning_rate: 0.02
  select_every: 50
