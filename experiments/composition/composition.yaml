format: 1
question: Trained on no factor, each alone and U+S, does a planner over a learned model act better on S+C+E than an MLP policy with the same inputs, hidden-state labels and budget?
seeds: [0, 1, 2]
settings: [env=probe]
arms:
  # Shaping × reading. These and the next three have a smaller budget, the same for all seven.
  neither: {settings: [agent=consumer, trainer.steps=6, consumption.epochs=2, agent.shaping=false, agent.reading=false]}
  shaping: {settings: [agent=consumer, trainer.steps=6, consumption.epochs=2, agent.reading=false]}
  reading: {settings: [agent=consumer, trainer.steps=6, consumption.epochs=2, agent.shaping=false]}
  both: {settings: [agent=consumer, trainer.steps=6, consumption.epochs=2]}
  # Other sources of the factors that are read.
  exact: {settings: [agent=consumer, trainer.steps=6, consumption.epochs=2, agent.source=exact]}  # privileged
  out_of_fold: {settings: [agent=consumer, trainer.steps=6, consumption.epochs=2, agent.source=out_of_fold]}
  noise_mixed: {settings: [agent=consumer, trainer.steps=6, consumption.epochs=2, agent.source=noise_mixed]}
  # The gate's consumers have the planner's named variables, its 24,576 configurations with their hidden-state labels,
  # and its 1,200 gradient steps on 3,840 replayed transitions. The MLP's inputs, size, rates, decay, temperature and
  # loss weights were searched on the selection split of U+C+E and U+S+C, as the planner's recipe was, at a twelfth of
  # that many samples. Its recipe joins the two best candidates of three seeds. The bilinear consumer takes it too. The
  # other consumers share one recipe, chosen on U+C+E and U+S+E.
  mlp:
    settings: [agent=consumer, agent.variables=true, consumption.descents=50, consumption.minibatch=3840,
               consumption.hindsight_weight=0.2, consumption.temperature=1.0, trainer.weight_decay=1.0,
               agent.depth=4]
  bilinear:
    settings: [agent=consumer, agent.variables=true, consumption.descents=50, consumption.minibatch=3840,
               consumption.hindsight_weight=0.2, consumption.temperature=1.0, trainer.weight_decay=1.0,
               agent.depth=4, agent.combine=bilinear]
  single_pass: {settings: [agent=consumer, agent.depth=2, consumption.hindsight_weight=0.2]}  # no variables or replay
  planner: {settings: [agent=planner]}
  dense_planner: {settings: [agent=planner, model_learning.sparsity=0]}
splits:
  octets:
    audit: octets
    episodes: 160
    arms: [neither, shaping, reading, both, exact, out_of_fold, noise_mixed, single_pass, mlp, bilinear, planner]
  ablated: {audit: octets, episodes: 48, arms: [planner, dense_planner]}  # the first of the same octets
  fresh: {audit: octets, episodes: 160, evaluation_seed: 1, arms: [single_pass, mlp, bilinear, planner]}
  substituted: {audit: factors, episodes: 160, arms: [reading, both, noise_mixed]}
  trained: {episodes: 96}
  composed: {settings: ["env.factors=[S+C+E]"], episodes: 96}
endpoints:
  j_sub: {split: octets, metric: j_sub}
  j_sub_first_five: {split: octets, metric: j_sub_first_five}
  false_change: {split: octets, metric: false_change, better: lower}
  flip: {split: octets, metric: flip}
  near_miss: {split: octets, metric: near_miss}
  invariance: {split: octets, metric: invariance}
  fresh_j_sub: {split: fresh, metric: j_sub}
  fresh_j_sub_first_five: {split: fresh, metric: j_sub_first_five}
  fresh_false_change: {split: fresh, metric: false_change, better: lower}
  fresh_near_miss: {split: fresh, metric: near_miss}
  ablated_j_sub: {split: ablated, metric: j_sub}
  gap_regret_trained: {split: trained, metric: gap_regret, better: lower}
  gap_regret_composed: {split: composed, metric: gap_regret, better: lower}
  acquisition_error_single: {split: substituted, metric: acquisition_error_single, better: lower}
  acquisition_error_full: {split: substituted, metric: acquisition_error_full, better: lower}
  use_mean: {split: substituted, metric: use/mean}
  use_in_support: {split: substituted, metric: use/in_support}
  j_sub_given_exact: {split: substituted, metric: j_sub/exact}
  j_sub_given_zeros: {split: substituted, metric: j_sub/zeros}
  j_sub_given_mean: {split: substituted, metric: j_sub/mean}
  j_sub_given_in_support: {split: substituted, metric: j_sub/in_support}
contrasts:
  planner_j_sub: {endpoint: j_sub, arm: planner, baseline: mlp, at_least: 0.03, judged_on: estimate}
  planner_j_sub_first_five:
    {endpoint: j_sub_first_five, arm: planner, baseline: mlp, at_least: 0.02, judged_on: estimate}
  planner_false_change: {endpoint: false_change, arm: planner, baseline: mlp, at_least: -0.02, judged_on: estimate}
  planner_near_miss: {endpoint: near_miss, arm: planner, baseline: mlp, at_least: -0.05, judged_on: estimate}
  planner_fresh_j_sub: {endpoint: fresh_j_sub, arm: planner, baseline: mlp, at_least: 0.03, judged_on: estimate}
  planner_fresh_j_sub_first_five:
    {endpoint: fresh_j_sub_first_five, arm: planner, baseline: mlp, at_least: 0.02, judged_on: estimate}
  planner_fresh_false_change:
    {endpoint: fresh_false_change, arm: planner, baseline: mlp, at_least: -0.02, judged_on: estimate}
  planner_fresh_near_miss:
    {endpoint: fresh_near_miss, arm: planner, baseline: mlp, at_least: -0.05, judged_on: estimate}
  planner_fresh_interval: {endpoint: fresh_j_sub, arm: planner, baseline: mlp, above: 0}
  bilinear_j_sub: {endpoint: j_sub, arm: bilinear, baseline: mlp, at_least: 0.03, judged_on: estimate}
  bilinear_j_sub_first_five:
    {endpoint: j_sub_first_five, arm: bilinear, baseline: mlp, at_least: 0.02, judged_on: estimate}
  bilinear_false_change: {endpoint: false_change, arm: bilinear, baseline: mlp, at_least: -0.02, judged_on: estimate}
  bilinear_near_miss: {endpoint: near_miss, arm: bilinear, baseline: mlp, at_least: -0.05, judged_on: estimate}
  bilinear_fresh_j_sub: {endpoint: fresh_j_sub, arm: bilinear, baseline: mlp, at_least: 0.03, judged_on: estimate}
  bilinear_fresh_j_sub_first_five:
    {endpoint: fresh_j_sub_first_five, arm: bilinear, baseline: mlp, at_least: 0.02, judged_on: estimate}
  bilinear_fresh_false_change:
    {endpoint: fresh_false_change, arm: bilinear, baseline: mlp, at_least: -0.02, judged_on: estimate}
  bilinear_fresh_near_miss:
    {endpoint: fresh_near_miss, arm: bilinear, baseline: mlp, at_least: -0.05, judged_on: estimate}
  bilinear_fresh_interval: {endpoint: fresh_j_sub, arm: bilinear, baseline: mlp, above: 0}
  against_every_policy:
    endpoint: j_sub
    arm: planner
    baseline: [neither, shaping, reading, both, exact, out_of_fold, noise_mixed, single_pass, bilinear]
  matching: {endpoint: j_sub, arm: mlp, baseline: single_pass}
  sparsity: {endpoint: ablated_j_sub, arm: planner, baseline: dense_planner}
  free_running: {endpoint: gap_regret_composed, arm: planner, baseline: [mlp, bilinear, dense_planner]}
  cells: {endpoint: j_sub, arm: both, baseline: [neither, shaping, reading]}
  exact_input: {endpoint: j_sub, arm: exact, baseline: both}
  out_of_fold: {endpoint: j_sub, arm: out_of_fold, baseline: both}
  noise_mixed: {endpoint: j_sub, arm: noise_mixed, baseline: both}
targets:
  aim: {endpoint: j_sub, arm: planner, at_least: 0.8}
  aim_on_fresh: {endpoint: fresh_j_sub, arm: planner, at_least: 0.8}
gates:
  planner_composition:
    contrasts:
      [planner_j_sub, planner_j_sub_first_five, planner_false_change, planner_near_miss]
  planner_replication:
    contrasts:
      [planner_fresh_j_sub, planner_fresh_j_sub_first_five, planner_fresh_false_change, planner_fresh_near_miss,
       planner_fresh_interval]
  bilinear_composition:
    contrasts:
      [bilinear_j_sub, bilinear_j_sub_first_five, bilinear_false_change, bilinear_near_miss]
  bilinear_replication:
    contrasts:
      [bilinear_fresh_j_sub, bilinear_fresh_j_sub_first_five, bilinear_fresh_false_change, bilinear_fresh_near_miss,
       bilinear_fresh_interval]
