"""Experiments that join several runs into one result."""
