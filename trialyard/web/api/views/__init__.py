"""Each function gives one reply of the API, and knows nothing of HTTP."""
