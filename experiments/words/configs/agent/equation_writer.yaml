name: equation_writer
width: 160
model: FacebookAI/roberta-base
layer: 8
reader: 1
dropout: 0.05
