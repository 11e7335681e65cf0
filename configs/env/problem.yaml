name: problem
operations: null  # a module of annotated functions, or the path of its file; labels need none
train: null  # a file with an example a line, in NetworkX's node-link JSON
test: null  # the same; it is played once, whole
selection: 0.1  # the share of train on which checkpoints are chosen, or a file
teacher: null  # MODULE.FUNCTION, which gives the calls to imitate
pointers: false  # also offer moves whose neighbour the agent points to
commit_price: 0.0  # what each proposal costs, where a right example earns 1
max_steps: null  # by default, it grows with the example
executor: true  # false reads the targets out of the workspace, as labels always are
dry_runs: true  # where the answer is the graph's, false shows the agent no value, no dry run and no return
