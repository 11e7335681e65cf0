# @package _global_
# The agent with an encoder, fitted to its policy by PPO: tuning=gymnasium-active_inference_ppo.
agent:
  factors: 6
  shortcut: true
  beta: 0.1
ppo:
  gae_lambda: 0.9
  # The policy's gradient reaches the encoder through the filter and the critic's reaches it directly, so the critic
  # gets less weight, and there are more steps. Lengthen the window for a task that needs a longer memory.
  value_weight: 0.05
  window: 4
