"""Private: plain values that pass between the other packages."""
