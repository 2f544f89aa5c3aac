"""From a stack to SavedModels, and what every command shares. See `export.publish`."""
