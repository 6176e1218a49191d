"""The building blocks of a route: its declaration, bodies, responses and templates."""
