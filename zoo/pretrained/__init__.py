"""Models that others have trained, as stacks: from a model hub, a copy of one, or a Keras file."""
