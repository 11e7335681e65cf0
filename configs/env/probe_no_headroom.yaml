# A large solve costs less than any other computation here, so always_large is optimal and headroom says stop.
defaults:
  - probe
  - _self_

factors: [none, U, S, C, U+S]
large: [0.02, 0.05]
probe: [0.5, 0.8]
build: [100, 200]
inspect: [4, 8]
propagate: [4, 12]
