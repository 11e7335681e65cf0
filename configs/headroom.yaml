# A checkpoint or an agent is optional here. With one, its residual regret is reported too.
defaults:
  - eval
  - _self_

episodes: 2000
