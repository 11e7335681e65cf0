# @package _global_
env:
  curriculum: 1600  # half of the training episodes
trainer:
  steps: 100
