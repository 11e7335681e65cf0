# WalkerConfig describes the arms' options. Every setting was chosen on the selection split.
# Training is short, so an arm that fails even at the trained size learns slowly, which is not to say that it cannot learn.
# An aligned start with a key or pointer write has only its read-out to learn. With a mixed write it must learn the write
# too, so the aligned arms differ in more than stability.
format: 1
question: What keeps a recurrent state bound to the right node, on 8 times the nodes and 16 times the hops of training?
seeds: [0, 1, 2]
settings: [env=traversal, agent=walker]

arms:
  # From random weights, with labels for the path and for grounding.
  mixed: {settings: [agent.write=mixed, agent.grounding=mixed]}
  key_write: {settings: [agent.write=keys, agent.grounding=mixed]}
  identity_only: {settings: [agent.write=keys]}
  pointer: {settings: [agent.write=pointer]}
  graph_input: {settings: [agent.graph=input, agent.write=keys]}
  no_graph: {settings: [agent.graph=none, agent.write=keys]}
  # The control again, with three times the updates.
  graph_input_long: {settings: [agent.graph=input, agent.write=keys, trainer.steps=300]}
  # From an aligned grounding, with the last payload as the only label. Higher rates wear the alignment away.
  mixed_aligned:
    settings: [agent.write=mixed, agent.grounding=mixed, agent.aligned=true, env.labels=false,
               trainer.learning_rate=0.003, trainer.matrix_learning_rate=0]
  key_write_aligned:
    settings: [agent.write=keys, agent.grounding=mixed, agent.aligned=true, env.labels=false,
               trainer.learning_rate=0.003, trainer.matrix_learning_rate=0]
  identity_only_aligned:
    settings: [agent.write=keys, agent.aligned=true, env.labels=false, trainer.learning_rate=0.003,
               trainer.matrix_learning_rate=0]
  pointer_aligned:
    settings: [agent.write=pointer, agent.aligned=true, env.labels=false, trainer.learning_rate=0.003,
               trainer.matrix_learning_rate=0]
  # Before training.
  mixed_untrained: {settings: [agent.write=mixed, agent.grounding=mixed, trainer.steps=0]}
  key_write_untrained: {settings: [agent.write=keys, agent.grounding=mixed, trainer.steps=0]}
  identity_only_untrained: {settings: [agent.write=keys, trainer.steps=0]}
  pointer_untrained: {settings: [agent.write=pointer, trainer.steps=0]}
  graph_input_untrained: {settings: [agent.graph=input, agent.write=keys, trainer.steps=0]}
  no_graph_untrained: {settings: [agent.graph=none, agent.write=keys, trainer.steps=0]}
  mixed_aligned_untrained: {settings: [agent.write=mixed, agent.grounding=mixed, agent.aligned=true, trainer.steps=0]}
  key_write_aligned_untrained:
    settings: [agent.write=keys, agent.grounding=mixed, agent.aligned=true, trainer.steps=0]
  identity_only_aligned_untrained: {settings: [agent.write=keys, agent.aligned=true, trainer.steps=0]}
  pointer_aligned_untrained: {settings: [agent.write=pointer, agent.aligned=true, trainer.steps=0]}

splits:
  trained_size:
    settings: [env.hops=4]
    episodes: 256
  hops_4:
    settings: [env.nodes=128, env.hops=4]
    episodes: 128
    arms: [mixed, key_write, identity_only, pointer, graph_input, key_write_aligned, identity_only_aligned,
           pointer_aligned]
  hops_16:
    settings: [env.nodes=128, env.hops=16]
    episodes: 128
    arms: [mixed, key_write, identity_only, pointer, graph_input, key_write_aligned, identity_only_aligned,
           pointer_aligned]
  corner:
    settings: [env.nodes=128, env.hops=64]
    episodes: 128
  # Enough episodes to tell 0.99 from less. The first 128 are those of `corner`.
  target:
    settings: [env.nodes=128, env.hops=64]
    episodes: 512
    arms: [pointer]

endpoints:
  trained_size_success: {split: trained_size, metric: success}
  trained_size_binding: {split: trained_size, metric: binding}
  corner_success: {split: corner, metric: success}
  corner_binding: {split: corner, metric: binding}
  corner_exact: {split: corner, metric: exact}
  target_success: {split: target, metric: success}
  target_exact: {split: target, metric: exact}

contrasts:
  learning: {endpoint: corner_success, arm: pointer, baseline: [pointer_untrained, no_graph], above: 0}
  bias_over_input: {endpoint: corner_success, arm: identity_only, baseline: [graph_input, graph_input_long]}
  write_with_labels: {endpoint: corner_success, arm: pointer, baseline: [mixed, key_write, identity_only]}
  keys_without_labels: {endpoint: corner_success, arm: key_write_aligned, baseline: mixed_aligned}
  identity_without_labels: {endpoint: corner_success, arm: identity_only_aligned, baseline: key_write_aligned}
  pointer_without_labels: {endpoint: corner_success, arm: pointer_aligned, baseline: identity_only_aligned}

targets:
  corner: {endpoint: target_success, arm: pointer, at_least: 0.99}
  # Chance is 1/8 for the payload, and 1/132 for a hop's token.
  untrained_answer: {endpoint: corner_success, arm: pointer_untrained, at_most: 0.25}
  untrained_binding: {endpoint: corner_binding, arm: pointer_untrained, at_most: 0.05}

curves:
  by_hops:
    x: hops
    metric: success
    lines:
      mixed: {4: [mixed, hops_4], 16: [mixed, hops_16], 64: [mixed, corner]}
      key_write: {4: [key_write, hops_4], 16: [key_write, hops_16], 64: [key_write, corner]}
      identity_only: {4: [identity_only, hops_4], 16: [identity_only, hops_16], 64: [identity_only, corner]}
      pointer: {4: [pointer, hops_4], 16: [pointer, hops_16], 64: [pointer, corner]}
      graph_input: {4: [graph_input, hops_4], 16: [graph_input, hops_16], 64: [graph_input, corner]}
      key_write_aligned:
        4: [key_write_aligned, hops_4]
        16: [key_write_aligned, hops_16]
        64: [key_write_aligned, corner]
      identity_only_aligned:
        4: [identity_only_aligned, hops_4]
        16: [identity_only_aligned, hops_16]
        64: [identity_only_aligned, corner]
      pointer_aligned: {4: [pointer_aligned, hops_4], 16: [pointer_aligned, hops_16], 64: [pointer_aligned, corner]}
