format: 1
question: Which parts of the loop does exact execution need, and does learned halting beat every fixed budget?
seeds: [0, 1, 2]
# A quarter of the default training, on programs half as long, so that ten arms fit on two cores.
settings:
  - env=program
  - env.operations=[1,8]
  - env.curriculum=800
  - trainer.steps=100
  - trainer.episodes=16
  - trainer.select_every=25
  - trainer.select_episodes=64
arms:
  full: {settings: [agent=workspace]}
  global_gate: {settings: [agent=workspace, agent.gate=global]}
  fixed_compute: {settings: [agent=workspace, agent.compute=fixed, agent.depth=2]}
  learned_transitions: {settings: [agent=workspace, agent.transitions=learned]}
  return_once: {settings: [agent=workspace, agent.returns=once]}
  no_structure: {settings: [agent=workspace, agent.structure=none]}
  key_noise: {settings: [agent=workspace, env.key_noise=0.5]}
  progressive: {settings: [agent=workspace, env.frames=4]}
  # Each baseline has the better of two learning rates on the selection split of seed 0.
  gru: {settings: [agent=gru, trainer.learning_rate=0.003, trainer.matrix_learning_rate=0.01]}
  transformer: {settings: [agent=transformer, trainer.learning_rate=0.003, trainer.matrix_learning_rate=0.01]}
  # The full agent's own weights, stopped by the clock.
  budget_1: {weights: full, settings: [halting=fixed, halting.max_total_steps=1]}
  budget_2: {weights: full, settings: [halting=fixed, halting.max_total_steps=2]}
  budget_3: {weights: full, settings: [halting=fixed, halting.max_total_steps=3]}
  budget_4: {weights: full, settings: [halting=fixed, halting.max_total_steps=4]}
  budget_5: {weights: full, settings: [halting=fixed, halting.max_total_steps=5]}
  budget_6: {weights: full, settings: [halting=fixed, halting.max_total_steps=6]}
  budget_7: {weights: full, settings: [halting=fixed, halting.max_total_steps=7]}
  budget_8: {weights: full, settings: [halting=fixed, halting.max_total_steps=8]}
  budget_9: {weights: full, settings: [halting=fixed, halting.max_total_steps=9]}
  budget_10: {weights: full, settings: [halting=fixed, halting.max_total_steps=10]}
  budget_11: {weights: full, settings: [halting=fixed, halting.max_total_steps=11]}
  budget_12: {weights: full, settings: [halting=fixed, halting.max_total_steps=12]}
  budget_13: {weights: full, settings: [halting=fixed, halting.max_total_steps=13]}
  budget_14: {weights: full, settings: [halting=fixed, halting.max_total_steps=14]}
  budget_15: {weights: full, settings: [halting=fixed, halting.max_total_steps=15]}
  budget_16: {weights: full, settings: [halting=fixed, halting.max_total_steps=16]}
  budget_20: {weights: full, settings: [halting=fixed, halting.max_total_steps=20]}
  budget_24: {weights: full, settings: [halting=fixed, halting.max_total_steps=24]}
  budget_32: {weights: full, settings: [halting=fixed, halting.max_total_steps=32]}
splits:
  trained:
    episodes: 256
    arms: &trained
      [full, global_gate, fixed_compute, learned_transitions, return_once, no_structure, key_noise, progressive, gru,
       transformer]
  executed_8: {settings: [env.executed=8], episodes: 64, arms: *trained}
  executed_16: {settings: [env.executed=16], episodes: 48, arms: *trained}
  executed_32: {settings: [env.executed=32], episodes: 32, arms: *trained}
  noisy_keys: {settings: [env.key_noise=0.5], episodes: 256, arms: [full, key_noise]}
  late_evidence: {settings: [env.frames=4], episodes: 256, arms: [full, progressive]}
  priced:
    settings: [env.microstep_price=0.01]
    episodes: 256
    arms:
      [full, budget_1, budget_2, budget_3, budget_4, budget_5, budget_6, budget_7, budget_8, budget_9, budget_10,
        budget_11, budget_12, budget_13, budget_14, budget_15, budget_16, budget_20, budget_24, budget_32]
endpoints:
  exact: {split: trained, metric: exact}
  microsteps: {split: trained, metric: microsteps, better: lower}
  flops: {split: trained, metric: flops, better: lower}
  exact_at_32: {split: executed_32, metric: exact}
  exact_with_noisy_keys: {split: noisy_keys, metric: exact}
  exact_with_late_evidence: {split: late_evidence, metric: exact}
  priced_utility: {split: priced, metric: utility}
  priced_success: {split: priced, metric: success}
contrasts:
  each_part:
    endpoint: exact
    arm: full
    baseline: &others [global_gate, fixed_compute, learned_transitions, return_once, no_structure, gru, transformer]
  each_part_at_32: {endpoint: exact_at_32, arm: full, baseline: *others}
  training_with_noise: {endpoint: exact_with_noisy_keys, arm: key_noise, baseline: full}
  training_with_late_evidence: {endpoint: exact_with_late_evidence, arm: progressive, baseline: full}
  learned_halting:
    endpoint: priced_utility
    arm: full
    above: 0
    baseline:
      [budget_1, budget_2, budget_3, budget_4, budget_5, budget_6, budget_7, budget_8, budget_9, budget_10,
        budget_11, budget_12, budget_13, budget_14, budget_15, budget_16, budget_20, budget_24, budget_32]
curves:
  by_size:
    x: operations executed
    metric: exact
    lines:
      full: {8: [full, executed_8], 16: [full, executed_16], 32: [full, executed_32]}
      global_gate: {8: [global_gate, executed_8], 16: [global_gate, executed_16], 32: [global_gate, executed_32]}
      fixed_compute: {8: [fixed_compute, executed_8], 16: [fixed_compute, executed_16], 32: [fixed_compute, executed_32]}
      learned_transitions:
        {8: [learned_transitions, executed_8], 16: [learned_transitions, executed_16], 32: [learned_transitions, executed_32]}
      return_once: {8: [return_once, executed_8], 16: [return_once, executed_16], 32: [return_once, executed_32]}
      no_structure: {8: [no_structure, executed_8], 16: [no_structure, executed_16], 32: [no_structure, executed_32]}
      gru: {8: [gru, executed_8], 16: [gru, executed_16], 32: [gru, executed_32]}
      transformer: {8: [transformer, executed_8], 16: [transformer, executed_16], 32: [transformer, executed_32]}
  by_budget:
    x: fixed budget of microsteps
    metric: utility
    lines:
      learned halting: {1: [full, priced], 32: [full, priced]}
      fixed:
        1: [budget_1, priced]
        2: [budget_2, priced]
        3: [budget_3, priced]
        4: [budget_4, priced]
        5: [budget_5, priced]
        6: [budget_6, priced]
        7: [budget_7, priced]
        8: [budget_8, priced]
        9: [budget_9, priced]
        10: [budget_10, priced]
        11: [budget_11, priced]
        12: [budget_12, priced]
        13: [budget_13, priced]
        14: [budget_14, priced]
        15: [budget_15, priced]
        16: [budget_16, priced]
        20: [budget_20, priced]
        24: [budget_24, priced]
        32: [budget_32, priced]
