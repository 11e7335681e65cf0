# @package _global_
# For agent.model=learned. On the file's own model there is nothing to train.
algorithm: free_energy
agent:
  fit: experience
trainer:
  steps: 16
  episodes: 64
  learning_rate: 0.2  # the weights are logits
  weight_decay: 0.0
  select_every: 4
  select_episodes: 64
