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
init_from: null  # a checkpoint to start from, in place of random weights
revision: null  # of init_from, if that is a Hub repository: a branch, a tag or a commit

# The state that an unfinished run resumes from is saved when either has passed. This changes no result.
save_every:
  seconds: 30
  steps: null

answers:
  effort: 1.0
  examples: 4096
  guided: 0.5
  window: 3

free_energy:
  random_share: 0.5
  reward_weight: 1.0
  epochs: 2
  window: 16

imitation:
  guided: 0.5
  window: 3
  temperature: 4.0

improvement:
  branches: 8
  caution: 20.0
  threshold: 0.001
  memory: 3000
  window: 1

ppo:
  discount: 0.99
  gae_lambda: 0.95
  clip: 0.2
  entropy_weight: 0.01
  value_weight: 0.5
  epochs: 2
  minibatches: 2
  window: 64

trainer:
  steps: 200
  episodes: 32
  learning_rate: 0.01
  matrix_learning_rate: 0.03
  weight_decay: 0.01
  clip: 1.0
  select_every: 50
  select_episodes: 128
  success_floor: 0.98
