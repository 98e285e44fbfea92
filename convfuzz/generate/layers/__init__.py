"""The layers of published models: their table, and cases drawn from it."""
