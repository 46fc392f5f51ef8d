"""Follows the coordinates of samplers back through a graph, to see how finely they are held."""
