# @package _global_
agent:
  width: 32
  compute: fixed  # an observation holds the whole public history
  state_noise: 0.0
