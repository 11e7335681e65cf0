# Every trained arm has the same episodes, labels, updates and rate, and starts from the same adapters. The prompt's
# wording, the rate, and the grounding's scale and temperature were chosen on the selection split. Tuning is short, so
# this compares what each arm learns from a few hundred episodes, not what it could reach.
format: 1
question: Tuned on chains of 3 hops, does a frozen language model that finds its own bindings follow longer ones better with the graph as an attention bias than with the graph in its prompt?
seeds: [0, 1, 2]
settings: [env=chains, agent=language_model, env.hops=3, trainer.steps=40, trainer.episodes=8, trainer.learning_rate=0.1]
arms:
  bias: {settings: [agent.graph=bias, agent.binding=learned]}
  prompt: {settings: [agent.graph=prompt]}
  given_bindings: {settings: [agent.graph=bias, agent.binding=given]}  # a privileged ceiling
  unaligned: {settings: [agent.graph=bias, agent.binding=unaligned]}  # starts from no likeness of mentions to names
  strengths_only: {settings: [agent.graph=bias, agent.binding=learned, agent.rank=0]}  # and the grounding; no adapters
  no_graph: {settings: [agent.graph=bias, agent.binding=learned, env.edges=withheld]}
  permuted: {weights: bias, settings: [env.edges=permuted]}  # the same chains over shuffled people
  bias_untrained: {settings: [agent.graph=bias, agent.binding=learned, trainer.steps=0]}
  prompt_untrained: {settings: [agent.graph=prompt, trainer.steps=0]}
splits:
  hops_3: {settings: [env.hops=3], episodes: 64}
  hops_8: {settings: [env.hops=8], episodes: 64, arms: [bias, prompt, given_bindings]}
  hops_16: {settings: [env.hops=16], episodes: 64, arms: [bias, prompt, given_bindings, strengths_only, prompt_untrained]}
endpoints:
  success_3: {split: hops_3, metric: success}  # chance is 1/210
  success_8: {split: hops_8, metric: success}
  success_16: {split: hops_16, metric: success}
  first_hop_16: {split: hops_16, metric: first_hop}  # chance is 1/33
  progress_16: {split: hops_16, metric: utility}
contrasts:
  tuned_length: {endpoint: success_3, arm: bias, baseline: prompt}
  longer: {endpoint: success_8, arm: bias, baseline: prompt}
  longest: {endpoint: success_16, arm: bias, baseline: prompt, above: 0}
  controls: {endpoint: success_3, arm: bias, baseline: [no_graph, permuted, bias_untrained], above: 0}
  alignment: {endpoint: success_3, arm: bias, baseline: unaligned}
  privilege: {endpoint: success_16, arm: given_bindings, baseline: bias}
  prompt_tuning: {endpoint: success_16, arm: prompt, baseline: prompt_untrained}
  low_rank: {endpoint: success_16, arm: bias, baseline: strengths_only}
curves:
  by_hops:
    x: hops
    metric: success
    lines:
      bias: {3: [bias, hops_3], 8: [bias, hops_8], 16: [bias, hops_16]}
      prompt: {3: [prompt, hops_3], 8: [prompt, hops_8], 16: [prompt, hops_16]}
      given_bindings: {3: [given_bindings, hops_3], 8: [given_bindings, hops_8], 16: [given_bindings, hops_16]}
