# @package _global_
trainer:
  steps: 130
  episodes: 48
  select_every: 26
