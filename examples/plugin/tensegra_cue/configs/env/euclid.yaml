name: euclid
nodes: 7
