"""Experiments that join several runs into one result: `tensegra study`, and the protocols that ship with it."""
