"""An example plug-in for Tensegra."""
