"""One job, from its overrides to its finished run folder. The command line, `fit` and studies all run these.

`composition` gives a job's settings, and `job` builds its agent and environment. Each verb's work has a module.
"""
