name: chains
hops: 3
chains: 2  # all of the same length; one is asked for
edges: intact  # or permuted, or withheld
