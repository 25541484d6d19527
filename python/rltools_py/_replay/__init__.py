"""The replay buffers."""
