"""Taking the steps: optimisers, precision, ranks, checkpoints and reports."""
