"""Generative UI: a typed catalog of components that the model or a tool can show."""
