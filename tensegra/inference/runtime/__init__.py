"""One agent in plain Python numbers, as a front on the engine. `tensegra.inference` offers its public names."""
