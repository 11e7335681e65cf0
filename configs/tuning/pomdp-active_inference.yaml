# @package _global_
# For agent.model=learned. On the file's own model there is nothing to train.
agent:
  factors: 6
ppo:
  value_weight: 0.05  # the critic's gradient reaches the encoder directly, and the policy's only through the filter
