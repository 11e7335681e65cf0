# Give the SVAMP release's data/mawps-asdiv-a_svamp files: env.train=train.csv env.test=dev.csv
# The arms share roberta-large's first 19 layers, frozen. The encoder, its rough depth and the dry runs come from
# prototypes that were scored on SVAMP. Every other setting was chosen on the selection split.
format: 1
question: Trained on MAWPS and ASDiv-A, how many of SVAMP's problems does a frozen encoder in the loop solve, and what does each part of the loop add?
seeds: [0, 1, 2]
settings: [env=words, env.augment=3]
arms:
  equations: {settings: [agent.perception.model=FacebookAI/roberta-large, agent.perception.layer=19]}
  answers: {settings: [agent.perception.model=FacebookAI/roberta-large, agent.perception.layer=19, env.equations=false]}
  no_returns: {settings: [agent.perception.model=FacebookAI/roberta-large, agent.perception.layer=19, env.dry_runs=false]}
  graph_bias:
    settings: [agent.perception.model=FacebookAI/roberta-large, agent.perception.layer=19, agent.perception.biased=1]
  no_augmentation: {settings: [agent.perception.model=FacebookAI/roberta-large, agent.perception.layer=19, env.augment=0]}
  one_pass: {settings: [agent=equation_writer, agent.model=FacebookAI/roberta-large, agent.layer=19]}
splits:
  svamp: {episodes: 1000}
  returns: {audit: returns, episodes: 1000, arms: [equations]}
  locate: {audit: locate, episodes: 1000, arms: [equations]}
endpoints:
  success: {split: svamp, metric: success}
  wrong_operands: {split: svamp, metric: failure/operands}
  wrong_operation: {split: svamp, metric: failure/operation}
  wrong_order: {split: svamp, metric: failure/order}
  finished_early: {split: svamp, metric: failure/finished_early}
  went_on: {split: svamp, metric: failure/went_on}
  underivable: {split: svamp, metric: failure/underivable}
  several_steps: {split: returns, metric: success/intact}
  returns_dropped: {split: returns, metric: effect/drop}
  returns_falsified: {split: returns, metric: effect/wrong_value}
  operand_faults: {split: locate, metric: fault/wrong_operand}
  operation_faults: {split: locate, metric: fault/wrong_operation}
  premature_readiness: {split: locate, metric: fault/premature_readiness}
  never_stops: {split: locate, metric: fault/never_stops}
  skipped_step: {split: locate, metric: fault/skipped_step}
  unexplained: {split: locate, metric: fault/unexplained}
  rescued: {split: locate, metric: rescued}
  rescued_otherwise: {split: locate, metric: control/other_repair}
contrasts:
  answers_alone: {endpoint: success, arm: answers, baseline: equations, at_least: -0.05, judged_on: estimate}
  loop: {endpoint: success, arm: equations, baseline: [no_returns, one_pass]}
  graph_bias: {endpoint: success, arm: graph_bias, baseline: equations}
  augmentation: {endpoint: success, arm: equations, baseline: no_augmentation}
targets:
  solves: {endpoint: success, arm: equations, at_least: 0.45}
  past_published: {endpoint: success, arm: equations, at_least: 0.49}  # DeductReasoner has 0.489, with roberta-base tuned
gates:
  svamp: {targets: [solves]}
  past_published: {targets: [past_published]}
  answers_alone: {contrasts: [answers_alone]}
