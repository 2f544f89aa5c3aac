"""A Keras model as a graph of calls: read, measured and cut into parts, on any back end."""
