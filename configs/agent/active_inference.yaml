name: active_inference
model: auto  # the environment's public model if it has one; or public, or learned
beta: null  # null leaves beta, discount and depth to the public model, or to the way that a learned one is fitted
discount: null
depth: null
precision: 4.0
leaves: public  # a public model's own, and fully_observed with fit=experience; or fully_observed, or none
# With a learned model:
fit: policy  # or experience, for flat actions and algorithm=free_energy
states: null  # of each factor: 4, or 32 with fit=experience
learn_transitions: true
# With fit=experience:
outcomes: 32
# With fit=policy:
factors: 12
width: 48
free_energy_weight: 0.05
shortcut: false  # true lets operands and the report read the tokens, round the filter
