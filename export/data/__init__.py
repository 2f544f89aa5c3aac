"""Labelled pictures: reading folders, manifests and `.npz` files, and decoding them."""
