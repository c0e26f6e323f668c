"""Reading what a model wrote, and comparing answers. Where a text could mean two things, it means neither."""
