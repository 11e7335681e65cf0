name: escalate
