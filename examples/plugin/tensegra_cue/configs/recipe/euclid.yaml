# @package _global_
trainer:
  steps: 60
  select_every: 20
