"""The work of `export.evaluate`."""
