"""Launch modes: starts one attempt as several processes, on one node or many."""
