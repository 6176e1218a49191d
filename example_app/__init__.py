"""A small shop with two tenants, and an assistant that can refund its orders."""
