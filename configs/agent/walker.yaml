name: walker
graph: bias  # or input, none
write: pointer  # or keys, mixed
grounding: identity  # or mixed
aligned: false
above_chance: true
width: 32
