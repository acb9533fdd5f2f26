"""Suite files: read, multiplied out into runs, and handed to the manager."""
