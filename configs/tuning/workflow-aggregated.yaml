# @package _global_
# Hand-made features in place of the graph, and a teacher that improvement has room to beat: builtin:workflow's settings.
env:
  features: aggregated
  extreme: 0.0
agent:
  width: 32
  compute: fixed
  state_noise: 0.0
trainer_for:
  imitation: {steps: 48, select_every: 20}
