name: transformer
width: 64
depth: 2
heads: 4
history: 32  # past microsteps in reach, beside the first, where it attends over time
