"""From settings to plain objects. Nothing beneath this package knows about flags."""
