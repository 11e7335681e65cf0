name: traversal
nodes: 16
hops: [1, 4]  # or one number
distractors: 4
labels: true  # train on the path and on each token's entity, beside the last payload
