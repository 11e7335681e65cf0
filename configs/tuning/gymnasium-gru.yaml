# @package _global_
# It has to learn what to keep, and gets there sooner with more gradient steps and less noisy advantages.
ppo:
  window: 8
  gae_lambda: 0.3
