format: 1
question: Does an agent that learns its model, and acts by expected free energy alone, need information gain and learned transitions?
seeds: [0, 1, 2]
# All tuning was on the selection split. The arms of a task share a training recipe, which was chosen for the full agent.
# To choose its planner, each arm was trained once, and its model then played under every planner of one grid:
# - T-maze: depths 2 to 4, with and without fully observed leaves; and, but for no_epistemic, betas from 0.1 to 2.
# - Noisy T-maze: the same depths and leaves, and betas of 0.5, 1 and 2, in seeds 10 to 12. The full agent keeps the
#   T-maze's planner, which was within noise of the best. With a beta of 0 no planner returned more than 0, nor did
#   depth 1, nor training with 30% or 100% of random actions, so two of those that tied are run. Its fixed transitions
#   take the full agent's planner. This task was written after the T-maze's gate was missed, to remove the two causes:
#   an exact cue, and a free one. In trials with a noisy cue that was free, the ablation often found it.
# - Probe: discounts of 0.8, 0.9 and 0.95, and betas of 0, 0.03, 0.1 and 0.3, at depth 1 with those leaves.
# The workspace agent and the GRU have their own tunings, and at least as many episodes as active inference.
arms:
  tmaze:
    settings:
      [env=pomdp, env.problem=tmaze, env.max_steps=64, agent=active_inference, agent.model=learned, agent.outcomes=16, agent.beta=1.0,
       agent.leaves=none]
  tmaze_no_epistemic:
    settings:
      [env=pomdp, env.problem=tmaze, env.max_steps=64, agent=active_inference, agent.model=learned, agent.outcomes=16, agent.beta=0.0,
       agent.depth=4, agent.leaves=fully_observed]
  tmaze_no_epistemic_same_planner:
    settings:
      [env=pomdp, env.problem=tmaze, env.max_steps=64, agent=active_inference, agent.model=learned, agent.outcomes=16, agent.beta=0.0,
       agent.leaves=none]
  tmaze_fixed_transitions:
    settings:
      [env=pomdp, env.problem=tmaze, env.max_steps=64, agent=active_inference, agent.model=learned, agent.outcomes=16, agent.beta=0.5,
       agent.depth=4, agent.leaves=none, agent.learn_transitions=false]
  tmaze_workspace: {settings: [env=pomdp, env.problem=tmaze, env.max_steps=64, agent=workspace, trainer.steps=32, trainer.select_episodes=64]}
  tmaze_gru: {settings: [env=pomdp, env.problem=tmaze, env.max_steps=64, agent=gru, trainer.steps=32, trainer.select_episodes=64]}

  noisy:
    settings:
      [env=pomdp, env.problem=noisy_tmaze, env.max_steps=64, agent=active_inference, agent.model=learned, agent.outcomes=16,
       trainer.steps=32, agent.beta=1.0, agent.leaves=none]
  noisy_no_epistemic:
    settings:
      [env=pomdp, env.problem=noisy_tmaze, env.max_steps=64, agent=active_inference, agent.model=learned, agent.outcomes=16,
       trainer.steps=32, agent.beta=0.0, agent.depth=2, agent.leaves=fully_observed]
  noisy_no_epistemic_same_planner:
    settings:
      [env=pomdp, env.problem=noisy_tmaze, env.max_steps=64, agent=active_inference, agent.model=learned, agent.outcomes=16,
       trainer.steps=32, agent.beta=0.0, agent.leaves=none]
  noisy_fixed_transitions:
    settings:
      [env=pomdp, env.problem=noisy_tmaze, env.max_steps=64, agent=active_inference, agent.model=learned, agent.outcomes=16,
       trainer.steps=32, agent.beta=1.0, agent.leaves=none, agent.learn_transitions=false]

  probe:
    settings:
      [env=probe, agent=active_inference, agent.model=learned, agent.depth=1, agent.leaves=fully_observed,
       agent.discount=0.9, agent.beta=0.1]
  probe_no_epistemic:
    settings:
      [env=probe, agent=active_inference, agent.model=learned, agent.depth=1, agent.leaves=fully_observed,
       agent.discount=0.9, agent.beta=0.0]
  probe_fixed_transitions:
    settings:
      [env=probe, agent=active_inference, agent.model=learned, agent.depth=1, agent.leaves=fully_observed,
       agent.discount=0.9, agent.beta=0.1, agent.learn_transitions=false]
  probe_workspace: {settings: [env=probe, agent=workspace]}
  probe_gru: {settings: [env=probe, agent=gru]}

  popgym: {settings: [env=gymnasium, "env.id=popgym:popgym-RepeatFirstEasy-v0", agent=active_inference]}
  popgym_workspace: {settings: [env=gymnasium, "env.id=popgym:popgym-RepeatFirstEasy-v0", agent=workspace]}
  popgym_gru: {settings: [env=gymnasium, "env.id=popgym:popgym-RepeatFirstEasy-v0", agent=gru]}

  bfs: {settings: [env=algorithms, env.algorithm=bfs, env.examples=2000, trainer.steps=50, trainer.select_episodes=64, agent=active_inference]}
  bfs_workspace: {settings: [env=algorithms, env.algorithm=bfs, env.examples=2000, trainer.steps=50, trainer.select_episodes=64, agent=workspace]}
  bfs_gru: {settings: [env=algorithms, env.algorithm=bfs, env.examples=2000, trainer.steps=50, trainer.select_episodes=64, agent=gru]}
splits:
  tmaze:
    settings: [env.max_steps=135]
    episodes: 256
    arms: [tmaze, tmaze_no_epistemic, tmaze_no_epistemic_same_planner, tmaze_fixed_transitions, tmaze_workspace, tmaze_gru]
  noisy:
    settings: [env.max_steps=135]
    episodes: 512
    arms: [noisy, noisy_no_epistemic, noisy_no_epistemic_same_planner, noisy_fixed_transitions]
  probe: {episodes: 500, arms: [probe, probe_no_epistemic, probe_fixed_transitions, probe_workspace, probe_gru]}
  popgym: {episodes: 100, arms: [popgym, popgym_workspace, popgym_gru]}
  bfs: {settings: [env.nodes=160], episodes: 30, arms: [bfs, bfs_workspace, bfs_gru]}
endpoints:
  tmaze: {split: tmaze, metric: discounted_return}
  noisy: {split: noisy, metric: discounted_return}
  probe: {split: probe, metric: gap_regret}
  popgym: {split: popgym, metric: return}
  bfs: {split: bfs, metric: success}
contrasts:
  tmaze_epistemic: {endpoint: tmaze, arm: tmaze, baseline: tmaze_no_epistemic, above: 0}
  tmaze_transitions: {endpoint: tmaze, arm: tmaze, baseline: tmaze_fixed_transitions, above: 0}
  noisy_epistemic: {endpoint: noisy, arm: noisy, baseline: [noisy_no_epistemic, noisy_no_epistemic_same_planner], above: 0}
  noisy_transitions: {endpoint: noisy, arm: noisy, baseline: noisy_fixed_transitions, above: 0}
  probe_epistemic: {endpoint: probe, arm: probe, baseline: probe_no_epistemic, above: 0}
  probe_transitions: {endpoint: probe, arm: probe, baseline: probe_fixed_transitions, above: 0}
  tmaze_others: {endpoint: tmaze, arm: tmaze, baseline: [tmaze_no_epistemic_same_planner, tmaze_workspace, tmaze_gru]}
  probe_others: {endpoint: probe, arm: probe, baseline: [probe_workspace, probe_gru]}
  popgym_others: {endpoint: popgym, arm: popgym, baseline: [popgym_workspace, popgym_gru]}
  bfs_others: {endpoint: bfs, arm: bfs, baseline: [bfs_workspace, bfs_gru]}
gates:
  tmaze_epistemic: {contrasts: [tmaze_epistemic]}
  tmaze_transitions: {contrasts: [tmaze_transitions]}
  noisy_epistemic: {contrasts: [noisy_epistemic]}
  noisy_transitions: {contrasts: [noisy_transitions]}
  probe_epistemic: {contrasts: [probe_epistemic]}
  probe_transitions: {contrasts: [probe_transitions]}
