"""A user's picture classifier: from its file to a stack's layers, and back."""
