name: random
