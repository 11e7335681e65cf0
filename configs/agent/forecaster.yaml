name: forecaster
graph: soft  # or none, hard, learned, input, keys
typed: true
strength: 2.0
identities: false
width: 32
heads: 4
