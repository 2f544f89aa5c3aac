"""The path norm of a ReLU network."""
