# The episode ends when the agent's stop head says so.
_target_: MontyIsDone
