name: probe
queries: [1, 2, 4, 8]
factors: [none, U, S, C, E, U+S]
prior: [0.55, 0.25, 0.15, 0.05]  # heuristic, easy, hard, infeasible
prior_spread: 0.5
small: [8, 50]
large: [1.5, 2.5]  # times small
probe: [0.01, 0.8]  # times small
build: [0.3, 10]  # times large
use: [0.1, 0.3]  # times large
inspect: [0.5, 8]
propagate: [1, 12]
penalty: [50, 200]
noise: [0.1, 0.3]
exposure: [0.5, 0.9]
notice: [0.3, 0.8]  # U
surcharge: [5, 40]  # S
shift: [0.25, 0.45]  # C
change: [0.3, 0.6]  # E
max_steps: null
