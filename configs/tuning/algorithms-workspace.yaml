# @package _global_
defaults:
  - listops-workspace
  - _self_
answers:
  examples: 1024  # Every graph has both symbols, so more would only slow the search.
