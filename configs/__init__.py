"""Hydra's config groups, found as `pkg://tensegra.configs`."""
