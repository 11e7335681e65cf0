name: pointers
hops: [1, 5]  # cells that each cursor reads
cursors: 3
distractors: 0.25
key_noise: 0.3
max_steps: null
