"""The built-in games. Each is one file on public names: copy one to start your own."""
