"""A mean, or a difference of means, from a few labels and many judged rows."""
