"""The environments, one folder each, with their oracles and scripted policies."""
