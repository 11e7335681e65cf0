name: workspace
width: 48
depth: 1
gate: local  # or global
compute: recurrent  # or fixed
transitions: protected  # or learned
returns: held  # or once
state_noise: 0.1
