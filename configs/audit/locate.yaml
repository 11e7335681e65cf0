name: locate
probe_site: null  # what the probe reads; by default the agent's workspace, or else its belief
probe_episodes: 256  # other episodes, on which the probe is fitted
max_repairs: 8  # deviations to try, where the environment cannot say which did harm
search_effort: 1.0  # how long to search for a derivation, in a problem with no teacher
