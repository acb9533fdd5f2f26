"""The dashboard's server: where it listens, who may call it, and what it serves."""
