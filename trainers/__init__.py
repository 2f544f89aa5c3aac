"""The training commands, and `custom.train` for one's own method. They share the sub-packages."""
