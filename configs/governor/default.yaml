# Both count microsteps in a row that had no effect.
patience: 1  # then what they tried is barred, until something has an effect
give_up: 4  # then the episode ends with whatever is committed; null never ends it
