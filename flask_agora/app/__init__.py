"""Puts the parts together: lists the features, reads the settings and builds the runtime."""
