"""Private: how each finding came out on each build, and what changed between two builds."""
