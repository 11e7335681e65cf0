# @package _global_
# A few rules are imitated in a few updates. With no executor the agent must learn the arithmetic, and keeps the recipe's 100.
trainer_for:
  executor_True: {steps: 30}
trainer:
  steps: ${oc.select:trainer_for.executor_${env.executor}.steps,100}
  select_every: 30
