"""Rules that bound a loss: gates, cascades, claim filters and risk control."""
