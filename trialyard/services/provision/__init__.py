"""The manager's side of `requirements` and `data`: reads them, and sends a worker what its cache lacks."""
