# Run it from a folder that holds workflows/recorded and workflows/synthetic. docs/results.md says where they come from.
format: 1
question: With no feature aggregated by hand, does the workflow agent use its edges, and match the best rule?
seeds: [0, 1, 2]
evaluation_seed: 200
settings: [env=workflow]
arms:
  graph: {}
  # Each ablation has the same network and updates, and the teacher that did best for it on the selection split.
  no_edges: {settings: [env.edges=none, env.teacher=recompute]}
  differs_only: {settings: [env.edges=differs]}
  bootstrap: {settings: [env.teacher=validate_all, agent.critic=true, trainer.steps=60]}
  ppo: {init_from: bootstrap, settings: [algorithm=ppo, agent.critic=true, env.extreme=0.0]}
  released: {settings: [tuning=workflow-aggregated, init_from=builtin:workflow, trainer.steps=0]}
  validate_all: {settings: [agent=validate_all, env.features=aggregated]}
  cost_aware: {settings: [agent=cost_aware, env.features=aggregated]}
  frugal: {settings: [agent=oracle, env.features=local]}
splits:
  generated: {episodes: 3000}
  recorded:
    {settings: [env.folder=workflows/recorded], episodes: 600, arms: [graph, validate_all, cost_aware, frugal]}
  synthetic:
    {settings: [env.folder=workflows/synthetic], episodes: 200, arms: [graph, validate_all, cost_aware, frugal]}
endpoints:
  utility: {split: generated, metric: utility}
  success: {split: generated, metric: success}
  invalid_reuse: {split: generated, metric: invalid_reuse}
  utility_recorded: {split: recorded, metric: utility}
  success_recorded: {split: recorded, metric: success}
  utility_synthetic: {split: synthetic, metric: utility}
  success_synthetic: {split: synthetic, metric: success}
contrasts:
  # Together these two say that removing the edges costs at least half of the gain over validate_all.
  edges: {endpoint: utility, arm: graph, baseline: no_edges, at_least: 0.06}
  gain_at_most_twice_that: {endpoint: utility, arm: validate_all, baseline: graph, at_least: -0.12}
  generated: {endpoint: utility, arm: graph, baseline: cost_aware, at_least: 0}
  recorded: {endpoint: utility_recorded, arm: graph, baseline: cost_aware, at_least: 0, judged_on: estimate}
  synthetic: {endpoint: utility_synthetic, arm: graph, baseline: cost_aware, at_least: 0, judged_on: estimate}
  over_ppo: {endpoint: utility, arm: graph, baseline: ppo, above: 0}
  ppo_learns: {endpoint: utility, arm: ppo, baseline: bootstrap}
  others: {endpoint: utility, arm: graph, baseline: [differs_only, released, frugal]}
targets:
  generated: {endpoint: success, arm: graph, at_least: 0.99}
  recorded: {endpoint: success_recorded, arm: graph, at_least: 0.99}
  synthetic: {endpoint: success_synthetic, arm: graph, at_least: 0.99}
gates:
  reads_its_graph: {contrasts: [edges, gain_at_most_twice_that]}
  matches_cost_aware: {contrasts: [generated, recorded, synthetic], targets: [generated, recorded, synthetic]}
  beats_ppo: {contrasts: [over_ppo]}
