# @package _global_
agent:
  width: 160
  state_noise: 0.0
  perception: {model: FacebookAI/roberta-base, layer: 8, reader: 1, mask_spans: true, dropout: 0.15, biased: 0}
