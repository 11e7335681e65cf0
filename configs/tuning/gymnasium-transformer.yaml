# @package _global_
# It has to learn where to look, and gets there sooner with more gradient steps and less noisy advantages.
agent:
  depth: 1
ppo:
  window: 8
  gae_lambda: 0.3
