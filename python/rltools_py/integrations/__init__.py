"""Our parts inside other libraries. Each module needs its library installed."""
