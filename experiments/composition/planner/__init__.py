"""An agent that learns a sparse one-step model from trajectories, and plans through it.

`learning` fits the `model`, `unfolding` turns it into a `task_graph`, and `task_sequence` plans a run of tasks on that.
"""
