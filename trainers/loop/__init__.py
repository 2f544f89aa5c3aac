"""The training loop and its run directory. `growth.grow` is the way in.

The loop steps stages, writes checkpoints and tells listeners what has happened. It knows neither
what it trains nor what becomes of the results.
"""
