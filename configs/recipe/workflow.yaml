# @package _global_
imitation:
  guided: 0.3
  window: 2
ppo:
  discount: 1.0
# A bootstrap must be moved gently. A rare failure is what keeps it safe, so that gradient must not be clipped away.
trainer_for:
  imitation: {steps: 24, episodes: 16, learning_rate: 0.01, matrix_learning_rate: 0.03, clip: 1.0, select_every: 12}
  improvement: {steps: 30, episodes: 16, learning_rate: 0.002, matrix_learning_rate: 0.004, clip: 100.0, select_every: 3}
  ppo: {steps: 30, episodes: 32, learning_rate: 0.002, matrix_learning_rate: 0.004, clip: 1.0, select_every: 3}
trainer:
  steps: ${oc.select:trainer_for.${algorithm}.steps,200}
  episodes: ${oc.select:trainer_for.${algorithm}.episodes,32}
  learning_rate: ${oc.select:trainer_for.${algorithm}.learning_rate,0.01}
  matrix_learning_rate: ${oc.select:trainer_for.${algorithm}.matrix_learning_rate,0.03}
  clip: ${oc.select:trainer_for.${algorithm}.clip,1.0}
  select_every: ${oc.select:trainer_for.${algorithm}.select_every,50}
  select_episodes: 256
  success_floor: 0.995  # a small graph hides a rate of error that would fail a large one
