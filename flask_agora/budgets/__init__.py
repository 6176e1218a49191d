"""The ledger, quotas, prices and rate limits."""
