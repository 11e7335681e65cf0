# @package _global_
# Keys take room on a token, and there is a head for each of the three relations and for each inverse.
agent:
  width: 96
  heads: 6
