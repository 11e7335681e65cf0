# tensegra study study=examples/protocol.yaml out=outputs/example
format: 1
question: Does a short imitation of the oracle beat simple rules on the probe problem?
seeds: [0, 1, 2]
settings: [env=probe, trainer.steps=10, trainer.episodes=64, trainer.select_every=5, trainer.select_episodes=64]
arms:
  gru: {settings: [agent=gru]}
  untrained: {settings: [agent=gru, trainer.steps=0]}
  escalate: {settings: [agent=escalate]}  # a rule, with nothing to learn
  oracle: {settings: [agent=oracle]}  # a ceiling, which is only evaluated
splits:
  one_query: {settings: ["env.queries=[1]"], episodes: 200}
  eight_queries: {settings: ["env.queries=[8]"], episodes: 200}
endpoints:
  utility: {split: eight_queries, metric: utility}
  success: {split: eight_queries, metric: success}
contrasts:
  learning: {endpoint: utility, arm: gru, baseline: [untrained, escalate], above: 0}
targets:
  reliable: {endpoint: success, arm: gru, at_least: 0.9}
curves:
  by_queries:
    x: queries
    metric: utility
    lines:
      gru: {1: [gru, one_query], 8: [gru, eight_queries]}
      oracle: {1: [oracle, one_query], 8: [oracle, eight_queries]}
