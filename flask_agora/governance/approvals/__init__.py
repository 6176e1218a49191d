"""An approval's states, and the decisions on it."""
