"""The built-in tuners. Each is registered as an entry point in setup.cfg."""
