"""What becomes of a run's results. Each module has a `trainers.loop.listener.Listener`."""
