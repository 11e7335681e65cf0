# @package _global_
agent:
  returns: once  # a held return would be read again at every microstep, and there would be nothing to remember
  state_noise: 0.0  # noise at each of 32 microsteps is more than a closed gate can hold against
