"""The gate that every call passes, and all that becomes of a call that needs a decision."""
