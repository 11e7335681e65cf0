# @package _global_
agent:
  grounding: {_target_: Regrounding}
