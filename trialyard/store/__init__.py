"""An experiment's folder: its one SQLite file, its lock, and the requests to its manager."""
