# @package _global_
imitation:
  guided: 0.3
  window: 2
trainer:
  steps: 40
  episodes: 16
  select_every: 10
  select_episodes: 256
