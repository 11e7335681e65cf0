name: pomdp
problem: tiger  # or tmaze, or noisy_tmaze
file: null  # in place of problem: a file in Cassandra's format
max_steps: null  # by default, until the discount has fallen to a thousandth
