"""What the host app declares, and the contexts in which its code runs."""
