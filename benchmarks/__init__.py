"""Scripts that write every figure in the docs, as CSV files in `benchmarks/results/`."""
