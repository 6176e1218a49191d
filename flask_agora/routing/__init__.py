"""What a route is made of: its declaration, bodies, responses and templates."""
