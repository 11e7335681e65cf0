# @package _global_
agent:
  name: consumer
  width: 64
  depth: 1
  shaping: true  # the gradient of the factor head reaches the trunk
  reading: true  # the policy is fed the factors, rather than zeros
  combine: mlp  # or bilinear
  source: own  # or exact, a privileged input; or a training contract: out_of_fold, noise_mixed
  variables: false  # feed the trunk the planner's named variables too

# The options of its algorithm, in any environment.
consumption:
  exploration: 0.4
  temperature: 2.0
  epochs: 1
  minibatch: 512
  factor_weight: 1.0
  hindsight_weight: 0.0
  descents: 0  # gradient steps in an update, on a replay buffer; 0 replays nothing
