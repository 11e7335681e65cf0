"""`tensegra verify`: every reported figure, computed again from the raw records.

This package is a second implementation on purpose. It follows the documented formats and formulas, and imports neither
torch nor any code that first computed a figure or a hash, so that one mistake cannot be made on both sides.

A run's figures must agree to 2e-10 of its largest record. A study's must agree to about 1e-9 of their size, the ends of
its intervals to 1e-7 of the largest record, and its six-digit rows with their run folders to about 1e-5. A smaller
change fails on its file's hash alone. Line endings and a byte-order mark count in neither.

A study's jobs and rows must be exactly those that its protocol declares, and a sweep's jobs those that it planned. A
training run's checkpoint must be the one that it saved. Release 0.1 kept no hash of the weights, so there a
`model.safetensors` that was swapped alone is not noticed.
"""
