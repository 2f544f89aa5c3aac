"""Heads on the frozen layers of a base, from features that are computed once."""
