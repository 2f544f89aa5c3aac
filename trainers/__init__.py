"""The training commands. Each module here is one; the sub-packages are what they share."""
