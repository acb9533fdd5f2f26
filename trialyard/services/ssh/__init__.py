"""SSH connections as `ssh` itself would make them, on paramiko."""
