name: planner
width: 8
regimes: 2
resolution: 0.1
max_states: 2048
precision: 4.0
