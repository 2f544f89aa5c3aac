"""From `--dataset` to batches: sources, splits, the cache of decoded pictures, augmentation."""
