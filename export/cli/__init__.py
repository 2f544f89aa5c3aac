"""From a command line to a frozen dataclass. Nothing here imports TensorFlow until it must."""
