name: gru
width: 64
depth: 1
heads: 4  # of the attention among candidates, where there are several
