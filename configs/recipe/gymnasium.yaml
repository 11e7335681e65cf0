# @package _global_
# Sized for small memory tasks, in about a minute. For harder ones, raise trainer.steps first.
algorithm: ppo
ppo:
  discount: 0.98
  gae_lambda: 0.7
  minibatches: 1  # on a CPU, short windows give more gradient steps for the same time
  window: 16
trainer:
  steps: 32
  episodes: 32
  select_every: 8
  select_episodes: 32
