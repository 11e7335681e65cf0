# @package _global_
# The episode ends after this many microsteps, whatever the agent concludes.
halting:
  _target_: MaxTotalSteps
  max_total_steps: 64
env:
  max_steps: ${halting.max_total_steps}
