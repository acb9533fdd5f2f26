"""The workers that the manager holds: requesting them, staying connected to them, and releasing them."""
