name: program
operations: [1, 16]
executed: null
curriculum: 3200
shape: any
conditional: false
distractors: 0.2
key_noise: 0.0
latency: [1, 1]
frames: 1
delay: null
commit_price: 0.001
microstep_price: 0.0
max_steps: null
