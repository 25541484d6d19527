"""Models in other formats. These modules take records or ops, and know nothing of `nn`."""
