# @package _global_
# With less entropy or noisier advantages, an agent settles early on a safe action, such as listening for ever in Tiger.
ppo:
  gae_lambda: 0.5
  entropy_weight: 0.05
  window: 8
