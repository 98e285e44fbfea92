"""Private: runs cases to confirm, minimize, map and replay a failure."""
