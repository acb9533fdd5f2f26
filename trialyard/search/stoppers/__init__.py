"""The built-in stoppers. Each is registered as an entry point in setup.cfg."""
