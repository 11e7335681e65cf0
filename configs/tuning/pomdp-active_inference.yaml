# @package _global_
# On the file's own model there is nothing to train, and `tensegra eval` plays it. Training learns one in its place.
agent:
  model: learned
  factors: 6
  beta: 0.1
ppo:
  value_weight: 0.05  # the critic's gradient reaches the encoder directly, and the policy's only through the filter
