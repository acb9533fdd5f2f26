"""The dashboard: its JSON API, its pages, and who may see them."""
