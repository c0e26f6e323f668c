"""An example and a backend give a score record. Nothing here sees alpha."""
