"""Private: when two failures are one fault. Nothing here runs a case."""
