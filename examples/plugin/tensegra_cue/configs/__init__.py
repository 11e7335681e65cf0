"""Hydra groups, searched after Tensegra's own."""
