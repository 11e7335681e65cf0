name: masked_transformer
width: 48
depth: 2
state_noise: 0.1
grounding: {_target_: null}  # as for the workspace agent
