# @package _global_
algorithm: ppo
ppo:
  discount: 0.95  # that of the built-in problems, and of most files
  # Episodes are long and their tasks short, so time is cut into many windows and the batch is kept whole.
  minibatches: 1
  window: 16
trainer:
  steps: 40
  episodes: 64
  select_every: 10
