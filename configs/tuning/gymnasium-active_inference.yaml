# @package _global_
algorithm: free_energy
agent:
  fit: experience
  states: 48
  depth: 1
  beta: 0.0
  leaves: fully_observed
free_energy:
  reward_weight: 5.0
trainer:
  learning_rate: 0.2  # the weights are logits
  weight_decay: 0.0
