# @package _global_
# For agent.model=learned with an encoder, and fitted to its policy by PPO: tuning=pomdp-active_inference_ppo.
agent:
  factors: 6
  shortcut: true
ppo:
  value_weight: 0.05  # the critic's gradient reaches the encoder directly, and the policy's only through the filter
