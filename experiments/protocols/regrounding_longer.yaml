format: 1
question: One seed of the study regrounding fell short at ten times the size. Does longer training reach 99% in every seed?
seeds: [0, 1, 2]
evaluation_seed: 1  # Fresh episodes, since this was decided after seeing those of the first study.
settings: [env=pointers, agent=workspace, trainer.steps=280]
arms:
  soft: {settings: []}
splits:
  ten_times: {settings: ["env.hops=[50,50]"], episodes: 200}
endpoints:
  ten_times: {split: ten_times, metric: success}
targets:
  ten_times: {endpoint: ten_times, arm: soft, at_least: 0.99}
gates:
  regrounding: {targets: [ten_times]}
