name: active_inference
model: auto  # the environment's public model if it has one; or public, or learned
beta: null  # null leaves beta, discount and depth to the public model; a learned one then uses 1
discount: null
depth: null
precision: 4.0
# With a public model:
leaves: public  # or fully_observed, or none
# With a learned model:
factors: 12
states: 4
width: 48
free_energy_weight: 0.05
