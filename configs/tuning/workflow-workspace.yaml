# @package _global_
agent:
  width: 32
  depth: 3  # from a step to a requirement's other readers and back takes two rounds, and a step needs one to know itself
  aggregation: max  # "any parent" and "the lowest bid" then mean the same at any degree
  compute: fixed  # an observation holds the whole public history
  state_noise: 0.0
