"""``agora.expose``: a search tool made from a mapped class."""
