name: cost_aware
