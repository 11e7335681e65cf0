# @package _global_
# Hand-made features in place of the graph, and a teacher that improvement has room to beat.
# builtin:workflow is two runs of `tensegra train env=workflow tuning=workflow-aggregated seed=0`. The second adds
# `algorithm=improvement init_from=FIRST`, whose critic sees no neighbours and so needs these features.
env:
  features: aggregated
  extreme: 0.0
agent:
  width: 32
  compute: fixed
  state_noise: 0.0
trainer_for:
  imitation: {steps: 48, select_every: 20}
