"""The ways to train a layer. Each is a `trainers.loop.stage.Method` with its `Stage`."""
