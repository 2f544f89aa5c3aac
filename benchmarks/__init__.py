"""Scripts that write every figure in the docs, as CSV files in `benchmarks/results/`."""

from export.cli import processor

# Before any benchmark imports TensorFlow, so that calls in this process run as the commands do.
processor.prefer_onednn()
