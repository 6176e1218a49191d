"""Plain values: actors, records, events, errors and costs."""
