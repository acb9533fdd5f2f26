"""How commands reach a runner, and how its events and files get back to the manager."""
