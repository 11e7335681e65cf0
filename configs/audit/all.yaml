name: all  # every installed audit that applies; give one an option as +audit.AUDIT.OPTION=VALUE
