# ForecasterConfig describes the arms' options, and DynamicsTask the metrics. Every setting was chosen on the selection split.
# Arms that are compared at one training-set size have the same batches and updates. Across sizes the updates differ too.
# Every arm selects its checkpoint on 256 further windows: at 8 trajectories, nearly as much data as it trains on.
# Contrasts are of `excess`: in expectation they equal those of `mse`, and they are far less noisy.
format: 1
question: When does a graph help attention to forecast a networked system, and does it matter how the graph is given?
seeds: [0, 1, 2]
settings: [env=dynamics, agent=forecaster]

arms:
  # Sample efficiency. Each seed has a graph of its own, which its checkpoint carries into evaluation.
  # Nodes have identities, so an arm with no graph, or a wrong one, can learn the true one from the data.
  none_8:
    settings: [agent.graph=none, "env.system=${seed}", agent.identities=true, env.trajectories=8, trainer.steps=40,
               trainer.select_every=10]
  soft_8:
    settings: [agent.graph=soft, "env.system=${seed}", agent.identities=true, env.trajectories=8, trainer.steps=40,
               trainer.select_every=10]
  hard_8:
    settings: [agent.graph=hard, "env.system=${seed}", agent.identities=true, env.trajectories=8, trainer.steps=40,
               trainer.select_every=10]
  permuted_8:
    settings: [agent.graph=soft, env.permuted=true, "env.system=${seed}", agent.identities=true, env.trajectories=8,
               trainer.steps=40, trainer.select_every=10]
  input_8:
    settings: [agent.graph=input, "env.system=${seed}", agent.identities=true, env.trajectories=8, trainer.steps=40,
               trainer.select_every=10]
  none_32:
    settings: [agent.graph=none, "env.system=${seed}", agent.identities=true, env.trajectories=32, trainer.steps=60,
               trainer.select_every=10]
  soft_32:
    settings: [agent.graph=soft, "env.system=${seed}", agent.identities=true, env.trajectories=32, trainer.steps=60,
               trainer.select_every=10]
  hard_32:
    settings: [agent.graph=hard, "env.system=${seed}", agent.identities=true, env.trajectories=32, trainer.steps=60,
               trainer.select_every=10]
  permuted_32:
    settings: [agent.graph=soft, env.permuted=true, "env.system=${seed}", agent.identities=true, env.trajectories=32,
               trainer.steps=60, trainer.select_every=10]
  input_32:
    settings: [agent.graph=input, "env.system=${seed}", agent.identities=true, env.trajectories=32, trainer.steps=60,
               trainer.select_every=10]
  none_256:
    settings: [agent.graph=none, "env.system=${seed}", agent.identities=true, env.trajectories=256, trainer.steps=160,
               trainer.select_every=40]
  soft_256:
    settings: [agent.graph=soft, "env.system=${seed}", agent.identities=true, env.trajectories=256, trainer.steps=160,
               trainer.select_every=40]
  hard_256:
    settings: [agent.graph=hard, "env.system=${seed}", agent.identities=true, env.trajectories=256, trainer.steps=160,
               trainer.select_every=40]
  permuted_256:
    settings: [agent.graph=soft, env.permuted=true, "env.system=${seed}", agent.identities=true, env.trajectories=256,
               trainer.steps=160, trainer.select_every=40]
  input_256:
    settings: [agent.graph=input, "env.system=${seed}", agent.identities=true, env.trajectories=256, trainer.steps=160,
               trainer.select_every=40]
  # The soft bias without identities, which are all that it can overfit with.
  anonymous_8:
    settings: [agent.graph=soft, "env.system=${seed}", env.trajectories=8, trainer.steps=40, trainer.select_every=10]
  anonymous_32:
    settings: [agent.graph=soft, "env.system=${seed}", env.trajectories=32, trainer.steps=60, trainer.select_every=10]
  # Corruption that is there in training too, on those same graphs.
  soft_dropped:
    settings: [agent.graph=soft, "env.system=${seed}", agent.identities=true, env.dropped=0.5, trainer.steps=160,
               trainer.select_every=40]
  hard_dropped:
    settings: [agent.graph=hard, "env.system=${seed}", agent.identities=true, env.dropped=0.5, trainer.steps=160,
               trainer.select_every=40]
  soft_added:
    settings: [agent.graph=soft, "env.system=${seed}", agent.identities=true, env.added=0.5, trainer.steps=160,
               trainer.select_every=40]
  hard_added:
    settings: [agent.graph=hard, "env.system=${seed}", agent.identities=true, env.added=0.5, trainer.steps=160,
               trainer.select_every=40]
  # Transfer, corruption after training, and learned strengths. Every trajectory has a new graph.
  none: {settings: [agent.graph=none]}
  soft: {settings: [agent.graph=soft]}
  hard: {settings: [agent.graph=hard]}
  permuted: {settings: [agent.graph=soft, env.permuted=true]}
  input: {settings: [agent.graph=input]}
  keys: {settings: [agent.graph=keys]}
  learned: {settings: [agent.graph=learned]}
  learned_permuted: {settings: [agent.graph=learned, env.permuted=true]}
  # Heterogeneous mechanisms, on new graphs too.
  signed_none: {settings: [agent.graph=none, "env.mechanisms=[excitatory,inhibitory,inert]"]}
  signed_untyped: {settings: [agent.graph=soft, agent.typed=false, "env.mechanisms=[excitatory,inhibitory,inert]"]}
  signed_typed: {settings: [agent.graph=soft, "env.mechanisms=[excitatory,inhibitory,inert]"]}
  signed_hard: {settings: [agent.graph=hard, "env.mechanisms=[excitatory,inhibitory,inert]"]}
  signed_permuted: {settings: [agent.graph=soft, env.permuted=true, "env.mechanisms=[excitatory,inhibitory,inert]"]}
  signed_input: {settings: [agent.graph=input, "env.mechanisms=[excitatory,inhibitory,inert]"]}
  signed_learned: {settings: [agent.graph=learned, "env.mechanisms=[excitatory,inhibitory,inert]"]}

splits:
  fixed:
    episodes: 512
    arms: [none_8, soft_8, hard_8, permuted_8, input_8, none_32, soft_32, hard_32, permuted_32, input_32, none_256,
           soft_256, hard_256, permuted_256, input_256, anonymous_8, anonymous_32, soft_dropped, hard_dropped,
           soft_added, hard_added]
  unseen:
    episodes: 512
    arms: [none, soft, hard, permuted, input, keys, learned, learned_permuted]
  nodes_32:
    settings: [env.nodes=32]
    episodes: 128
    arms: [none, soft, hard, permuted, input, keys, learned]
  nodes_128:
    settings: [env.nodes=128]
    episodes: 64
    arms: [none, soft, hard, permuted, input, keys, learned]
  dropped_10:
    settings: [env.dropped=0.1]
    episodes: 512
    arms: [soft, hard, input, learned]
  dropped_25:
    settings: [env.dropped=0.25]
    episodes: 512
    arms: [soft, hard, input, learned]
  dropped_50:
    settings: [env.dropped=0.5]
    episodes: 512
    arms: [soft, hard, input, learned]
  added_10:
    settings: [env.added=0.1]
    episodes: 512
    arms: [soft, hard, input, learned]
  added_25:
    settings: [env.added=0.25]
    episodes: 512
    arms: [soft, hard, input, learned]
  added_50:
    settings: [env.added=0.5]
    episodes: 512
    arms: [soft, hard, input, learned]
  signed:
    episodes: 512
    arms: [signed_none, signed_untyped, signed_typed, signed_hard, signed_permuted, signed_input, signed_learned]
  # A strength is the same in every episode.
  strengths:
    episodes: 2
    arms: [learned, learned_permuted]
  signed_strengths:
    episodes: 2
    arms: [signed_learned]

endpoints:
  fixed_mse: {split: fixed, metric: mse, better: lower}
  fixed_floor: {split: fixed, metric: noise_floor, better: lower}
  fixed_excess: {split: fixed, metric: excess, better: lower}
  unseen_mse: {split: unseen, metric: mse, better: lower}
  unseen_floor: {split: unseen, metric: noise_floor, better: lower}
  unseen_excess: {split: unseen, metric: excess, better: lower}
  nodes_128_mse: {split: nodes_128, metric: mse, better: lower}
  nodes_128_floor: {split: nodes_128, metric: noise_floor, better: lower}
  nodes_128_excess: {split: nodes_128, metric: excess, better: lower}
  signed_mse: {split: signed, metric: mse, better: lower}
  signed_floor: {split: signed, metric: noise_floor, better: lower}
  signed_excess: {split: signed, metric: excess, better: lower}
  # These play the episodes of `unseen`, and so have its noise floor.
  dropped_10_excess: {split: dropped_10, metric: excess, better: lower}
  dropped_25_excess: {split: dropped_25, metric: excess, better: lower}
  dropped_50_excess: {split: dropped_50, metric: excess, better: lower}
  added_10_excess: {split: added_10, metric: excess, better: lower}
  added_25_excess: {split: added_25, metric: excess, better: lower}
  added_50_excess: {split: added_50, metric: excess, better: lower}
  strength: {split: strengths, metric: strength/excitatory, better: higher}
  strength_excitatory: {split: signed_strengths, metric: strength/excitatory}
  strength_inhibitory: {split: signed_strengths, metric: strength/inhibitory}
  strength_inert: {split: signed_strengths, metric: strength/inert}

contrasts:
  samples_8: {endpoint: fixed_excess, arm: soft_8, baseline: [none_8, permuted_8, hard_8, input_8]}
  samples_32: {endpoint: fixed_excess, arm: soft_32, baseline: [none_32, permuted_32, hard_32, input_32]}
  samples_256: {endpoint: fixed_excess, arm: soft_256, baseline: [none_256, permuted_256, hard_256, input_256]}
  trained_dropped: {endpoint: fixed_excess, arm: soft_dropped, baseline: [hard_dropped, none_256]}
  trained_added: {endpoint: fixed_excess, arm: soft_added, baseline: [hard_added, none_256]}
  dropped_50: {endpoint: dropped_50_excess, arm: soft, baseline: [hard, input]}
  added_50: {endpoint: added_50_excess, arm: soft, baseline: [hard, input]}
  transfer: {endpoint: unseen_excess, arm: soft, baseline: [none, permuted], above: 0}
  transfer_128: {endpoint: nodes_128_excess, arm: soft, baseline: [none, permuted], above: 0}
  form: {endpoint: unseen_excess, arm: soft, baseline: [hard, input, keys]}
  form_128: {endpoint: nodes_128_excess, arm: soft, baseline: [hard, input, keys]}
  types:
    endpoint: signed_excess
    arm: signed_typed
    baseline: [signed_none, signed_untyped, signed_permuted]
    above: 0
  typed_form: {endpoint: signed_excess, arm: signed_typed, baseline: [signed_hard, signed_input, signed_learned]}
  learning: {endpoint: unseen_excess, arm: learned, baseline: [none, learned_permuted], above: 0}
  learned_or_fixed: {endpoint: unseen_excess, arm: learned, baseline: soft}
  learned_strength: {endpoint: strength, arm: learned, baseline: learned_permuted, above: 0}

# The noise floor is at 0 in every plot.
curves:
  sample_efficiency:
    x: trajectories
    metric: excess
    lines:
      none: {8: [none_8, fixed], 32: [none_32, fixed], 256: [none_256, fixed]}
      soft: {8: [soft_8, fixed], 32: [soft_32, fixed], 256: [soft_256, fixed]}
      hard: {8: [hard_8, fixed], 32: [hard_32, fixed], 256: [hard_256, fixed]}
      permuted: {8: [permuted_8, fixed], 32: [permuted_32, fixed], 256: [permuted_256, fixed]}
      input: {8: [input_8, fixed], 32: [input_32, fixed], 256: [input_256, fixed]}
      anonymous: {8: [anonymous_8, fixed], 32: [anonymous_32, fixed]}
  dropped:
    x: percent of edges dropped
    metric: excess
    lines:
      soft: {0: [soft, unseen], 10: [soft, dropped_10], 25: [soft, dropped_25], 50: [soft, dropped_50]}
      hard: {0: [hard, unseen], 10: [hard, dropped_10], 25: [hard, dropped_25], 50: [hard, dropped_50]}
      input: {0: [input, unseen], 10: [input, dropped_10], 25: [input, dropped_25], 50: [input, dropped_50]}
      learned: {0: [learned, unseen], 10: [learned, dropped_10], 25: [learned, dropped_25], 50: [learned, dropped_50]}
      none: {0: [none, unseen], 50: [none, unseen]}
  added:
    x: percent of edges added
    metric: excess
    lines:
      soft: {0: [soft, unseen], 10: [soft, added_10], 25: [soft, added_25], 50: [soft, added_50]}
      hard: {0: [hard, unseen], 10: [hard, added_10], 25: [hard, added_25], 50: [hard, added_50]}
      input: {0: [input, unseen], 10: [input, added_10], 25: [input, added_25], 50: [input, added_50]}
      learned: {0: [learned, unseen], 10: [learned, added_10], 25: [learned, added_25], 50: [learned, added_50]}
      none: {0: [none, unseen], 50: [none, unseen]}
  transfer:
    x: nodes
    metric: excess
    lines:
      none: {12: [none, unseen], 32: [none, nodes_32], 128: [none, nodes_128]}
      soft: {12: [soft, unseen], 32: [soft, nodes_32], 128: [soft, nodes_128]}
      hard: {12: [hard, unseen], 32: [hard, nodes_32], 128: [hard, nodes_128]}
      permuted: {12: [permuted, unseen], 32: [permuted, nodes_32], 128: [permuted, nodes_128]}
      input: {12: [input, unseen], 32: [input, nodes_32], 128: [input, nodes_128]}
      keys: {12: [keys, unseen], 32: [keys, nodes_32], 128: [keys, nodes_128]}
      learned: {12: [learned, unseen], 32: [learned, nodes_32], 128: [learned, nodes_128]}
