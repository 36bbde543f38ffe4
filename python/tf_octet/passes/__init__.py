"""Rewrites of a graph, and the choices that make its plan."""
