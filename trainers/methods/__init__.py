"""The ways to train a layer. Each is a `trainers.loop.method.Method` with its `Stage`."""
