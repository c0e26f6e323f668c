"""An adapter and a core rule together: calibrate, then predict."""
