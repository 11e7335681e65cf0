# The program's result is a small integer, which is asked for from the workspace after a delay.
defaults:
  - program
  - _self_

operations: [1, 3]
delay: [1, 36]
