# @package _global_
algorithm: equations
trainer:
  learning_rate: 0.008
  matrix_learning_rate: 0.04
