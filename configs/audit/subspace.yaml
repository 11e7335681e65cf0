name: subspace
variable: null  # null is the first that the environment can assign
sites: null  # such as [workspace,attention.head_output:first]; null is the agent's own, and its heads' outputs
by_head: false  # search each head by itself
rank: null  # null is one less than the number of classes, or 1 for a number
steps: 24  # updates of the subspace
hold: null  # microsteps for which a patch lasts; null is for as long as the variable keeps its value
