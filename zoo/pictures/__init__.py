"""How a picture is found, decoded and prepared.

`files`, `refusals` and `view` work without TensorFlow.
"""
