"""Private: the parameters of a case, and the conditions on them under which a fault fails."""
