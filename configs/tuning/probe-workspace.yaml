# @package _global_
agent:
  width: 96
  depth: 2
  history: 1
  state_noise: 0.0
  critic: false
