name: workspace
width: 48
depth: 1
gate: local  # or global
compute: recurrent  # or fixed
transitions: protected  # or learned
returns: held  # or once
structure: graph  # or none
state_noise: 0.1
history: 32  # with no graph: past observations kept as rows, beside the first
critic: null  # a value head, for PPO; null gives one only where there is no graph
