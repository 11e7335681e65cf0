format: 1
question: Does binding again from the state follow returned numbers through a changing graph, and is the rest of our attention more than a mask?
seeds: [0, 1, 2]
evaluation_seed: 2  # The length of training was chosen after seeing the episodes of 0 and 1.
# Each arm on pointers has the better of two matrix learning rates, 0.01 and 0.03, on the selection split of seed 0.
# A tie keeps the recipe's 0.01.
arms:
  soft: {settings: [env=pointers, agent=workspace]}
  once: {settings: [env=pointers, agent=workspace, +agent.grounding.once=true]}
  hard: {settings: [env=pointers, agent=workspace, +agent.grounding.hard=true]}
  no_commitment: {settings: [env=pointers, agent=workspace, +agent.grounding.commitment=0]}
  masked_transformer: {settings: [env=pointers, agent=masked_transformer]}
  transformer: {settings: [env=pointers, agent=transformer, trainer.matrix_learning_rate=0.03]}
  # The training of the study `execution`. The baseline has the better of that study's two learning rates.
  program_workspace:
    settings:
      [env=program, agent=workspace, "env.operations=[1,8]", env.curriculum=800, trainer.episodes=16,
       trainer.select_every=25, trainer.select_episodes=64]
  program_masked_transformer:
    settings:
      [env=program, agent=masked_transformer, "env.operations=[1,8]", env.curriculum=800, trainer.episodes=16,
       trainer.select_every=25, trainer.select_episodes=64]
splits:
  trained:
    episodes: 200
    arms: &pointers [soft, once, hard, no_commitment, masked_transformer, transformer]
  ten_times: {settings: ["env.hops=[50,50]"], episodes: 200, arms: [soft]}
  ten_times_sample: {settings: ["env.hops=[50,50]"], episodes: 20, arms: *pointers}
  returns: {audit: returns, episodes: 200, arms: [soft]}
  structure: {audit: structure, settings: ["env.hops=[5,5]"], episodes: 100, arms: [soft]}
  programs: {episodes: 256, arms: &programs [program_workspace, program_masked_transformer]}
  executed_80: {settings: [env.executed=80], episodes: 28, arms: *programs}
endpoints:
  trained: {split: trained, metric: success}
  ten_times: {split: ten_times, metric: success}
  ten_times_sample: {split: ten_times_sample, metric: success}
  cursors_at_ten_times: {split: ten_times_sample, metric: accuracy}
  fall_when_dropped: {split: returns, metric: success/intact, minus: success/drop}
  fall_when_falsified: {split: returns, metric: success/intact, minus: success/wrong_value}
  fall_with_a_stale_graph: {split: structure, metric: success/intact, minus: success/stale}
  programs: {split: programs, metric: exact}
  program_flops: {split: programs, metric: flops}
  executed_80: {split: executed_80, metric: exact}
contrasts:
  regrounding: {endpoint: ten_times_sample, arm: soft, baseline: [once, hard, transformer], above: 0}
  variants: {endpoint: ten_times_sample, arm: soft, baseline: [no_commitment, masked_transformer]}
  programs: {endpoint: programs, arm: program_workspace, baseline: program_masked_transformer}
  executed_80: {endpoint: executed_80, arm: program_workspace, baseline: program_masked_transformer}
targets:
  ten_times: {endpoint: ten_times, arm: soft, at_least: 0.99}
  once: {endpoint: trained, arm: once, at_most: 0.5}
  once_at_ten_times: {endpoint: ten_times_sample, arm: once, at_most: 0.5}
  dropped: {endpoint: fall_when_dropped, arm: soft, at_least: 0.4}
  falsified: {endpoint: fall_when_falsified, arm: soft, at_least: 0.4}
gates:
  regrounding: {targets: [ten_times, once, once_at_ten_times]}
  numeric_returns: {targets: [dropped, falsified]}
