name: attribution
source: null  # twin, or a corruption such as wrong_value; null is the twin, or else the narrowest that matters
sites: null  # such as [workspace,cell.expand]; null is the returns, the agent's own sites, and its heads and taps
steps: 4  # of integrated gradients; 0 is the plain gradient
top: 3  # patches an episode that are made exactly, and played to the end
sample: 32  # random patches made exactly in each of the first 128 episodes, for rank_correlation
window: 6  # microsteps with a column of their own
