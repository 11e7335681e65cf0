defaults:
  - common
  - _self_
  - env: null  # by default, the checkpoint's
  - agent: null  # in place of a checkpoint, for an agent that needs no training
  - halting: null  # by default, the checkpoint's
  - governor: null  # governor=default holds the agent to the no-progress rule

checkpoint: null  # a folder, builtin:NAME, or OWNER/NAME on the Hub
revision: null  # of a Hub repository: a branch, a tag or a commit
