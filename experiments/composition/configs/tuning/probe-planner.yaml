# @package _global_
algorithm: model_learning
model_learning:
  sparsity: 0.01  # 0 is the ablation: every head keeps every public parameter
  state_sparsity: 0.004
  descents: 50
  samples: 384
trainer:
  steps: 24
  episodes: 1024
  learning_rate: 0.01
  matrix_learning_rate: 0.0
  clip: 100.0
  select_every: 1000000  # the last weights are kept: only then is the pruning complete
  select_episodes: 64
