"""The one training loop, and the run directory around it. `growth.grow` is the way in."""
