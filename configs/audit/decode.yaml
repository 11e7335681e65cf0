name: decode
variables: null  # such as [demand,ready]; null is all that the environment declares
sites: null  # such as [workspace,attention.head_output:first]; null is the agent's own, and its heads' outputs
by_head: false  # probe each head by itself
pushed: 128  # episodes in which each probe's reading is mirrored, to see whether it is used
