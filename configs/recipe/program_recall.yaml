# @package _global_
imitation:
  window: 64  # the gradient has to reach from the question back to the return
trainer:
  steps: 300
  episodes: 16
