"""Simple classifiers on a frozen stack's features."""
