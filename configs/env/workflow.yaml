name: workflow
file: null  # a WfFormat file, in place of generated graphs
folder: null  # of such files, which the episodes take in turn
steps: [8, 24]
depth: [2, 5]
spread: 1.0  # σ of the logarithm of a step's cost
check: [0.1, 1.0]  # a validation or a probe, in mean step costs
fee: 0.02  # a retrieval, a reuse, and a revision's surcharge, in mean step costs
pinned: 0.5
risk: [0.01, 0.3]
announced: 0.1
late: 0.25
cutoff: 0.25
missing: 0.1
foreign: 0.05
outdated: 0.05
borrowed: 0.25
extreme: 0.0  # the share of training episodes with extreme shapes and prices
relations: intact  # or shuffled, or dropped
no_progress: true
max_steps: null
features: null  # local or aggregated; null is the checkpoint's, and else aggregated. Training's recipe says local
edges: all  # or, as ablations of local features: differs, or none
teacher: null  # frugal, cost_aware, validate_all or recompute; null is frugal with local features, else validate_all
