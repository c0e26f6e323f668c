"""Sets of labels and of sampled answers."""
