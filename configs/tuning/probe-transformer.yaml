# @package _global_
agent:
  width: 96
  depth: 2
  history: 1
