name: octets
factors: S+C+E  # any three of U, S, C and E
