defaults:
  - common
  - _self_
  - env: null  # by default, the checkpoint's
  - agent: null  # in place of a checkpoint, for an agent that needs no training
  - halting: null  # by default, the checkpoint's

checkpoint: null  # a folder, or builtin:NAME
