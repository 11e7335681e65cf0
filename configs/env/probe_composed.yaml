# The held-out combination: the default setting shows each of these factors, but never two of them together.
defaults:
  - probe
  - _self_

factors: [S+C+E]
