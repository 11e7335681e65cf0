# @package _global_
imitation:
  window: 8  # the gradient has to reach back to the cue
trainer:
  steps: 40
  select_every: 20
