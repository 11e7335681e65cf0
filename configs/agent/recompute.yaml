name: recompute
