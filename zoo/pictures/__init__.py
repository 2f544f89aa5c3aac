"""How a picture is found, decoded and prepared. Only `decode` and `exif` need TensorFlow."""
