# The program's result is a small integer, which is asked for from the workspace after a delay.
defaults:
  - program
  - _self_

operations: [1, 6]
delay: [1, 36]
