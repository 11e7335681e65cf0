defaults:
  - common
  - _self_
  - env: program
  - agent: workspace
  - halting: learned
  # The training settings that suit an environment, then those that suit one agent in it.
  - optional recipe: ${env}
  - optional tuning: ${env}-${agent}

algorithm: imitation

imitation:
  guided: 0.5
  window: 3

trainer:
  steps: 250
  episodes: 32
  learning_rate: 0.01
  matrix_learning_rate: 0.03
  weight_decay: 0.01
  clip: 1.0
  select_every: 50
  select_episodes: 128
  success_floor: 0.98
