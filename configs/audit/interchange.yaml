name: interchange
sites: null  # such as [event,workspace]; null is the returns and the agent's own sites before its policy
