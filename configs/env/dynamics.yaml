name: dynamics
nodes: 12
mechanisms: [excitatory]  # any of excitatory, inhibitory, inert
trajectories: 256
system: null  # the seed of one fixed graph; null gives each trajectory its own

# Corruptions of the graph that is shown.
dropped: 0.0
added: 0.0
permuted: false

# Your own data, as CSV, in place of a simulation.
edges: null
series: null
shares: [0.2, 0.2]  # of the rows: selection, then held out
