# @package _global_
env:
  features: local
  extreme: 0.5  # without the fan-in and the spread of prices that large graphs have, the agent stalls on those
imitation:
  guided: 0.3
  window: 2
ppo:
  discount: 1.0
  entropy_weight: 0.1  # with less, a bootstrap hardly strays; with 0.3, it learns to stop at once
# A bootstrap must be moved gently. A subclass of an algorithm is given that one's name as `algorithm_base`.
trainer_for:
  imitation: {steps: 200, episodes: 32, learning_rate: 0.01, matrix_learning_rate: 0.03, select_every: 200}
  improvement: {steps: 48, episodes: 32, learning_rate: 0.005, matrix_learning_rate: 0.005, select_every: 3}
  ppo: {steps: 48, episodes: 64, learning_rate: 0.002, matrix_learning_rate: 0.004, select_every: 3}
trainer:
  steps: ${oc.select:trainer_for.${oc.select:algorithm_base,${algorithm}}.steps,200}
  episodes: ${oc.select:trainer_for.${oc.select:algorithm_base,${algorithm}}.episodes,32}
  learning_rate: ${oc.select:trainer_for.${oc.select:algorithm_base,${algorithm}}.learning_rate,0.01}
  matrix_learning_rate: ${oc.select:trainer_for.${oc.select:algorithm_base,${algorithm}}.matrix_learning_rate,0.03}
  select_every: ${oc.select:trainer_for.${oc.select:algorithm_base,${algorithm}}.select_every,50}
  select_episodes: 256
  success_floor: 0.995  # a small graph hides a rate of error that would fail a large one
