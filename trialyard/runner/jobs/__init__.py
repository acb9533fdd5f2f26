"""The programs that a platform's job runs beside the runner."""
