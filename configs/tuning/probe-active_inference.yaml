# @package _global_
# For agent.model=learned. On the public model there is nothing to train.
algorithm: free_energy
agent:
  fit: experience
  states: 48
  outcomes: 48
free_energy:
  random_share: 0.15
  epochs: 3
  window: 4
trainer:
  steps: 24
  episodes: 96
  learning_rate: 0.1  # the weights are logits
  weight_decay: 0.0
  select_every: 8
  success_floor: 0.0
