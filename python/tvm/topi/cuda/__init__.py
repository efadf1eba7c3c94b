"""How operators run on a GPU."""
