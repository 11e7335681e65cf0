# @package _global_
# For agent.model=learned. On the file's own model there is nothing to train.
algorithm: free_energy
agent:
  fit: experience
  states: 48
free_energy:
  # With fewer gradient steps or random actions, some seeds never learn to remember the T-maze's sign.
  random_share: 0.6
  reward_weight: 2.0
  window: 8
trainer:
  steps: 16
  episodes: 64
  learning_rate: 0.2  # the weights are logits
  weight_decay: 0.0
  select_every: 4
  select_episodes: 64
