# @package _global_
# At the default rates it learns as fast, but can lose a good policy for a while.
trainer:
  learning_rate: 0.005
  matrix_learning_rate: 0.01
