"""Models on offer, prices, the ledger, and the budgets that each call reserves from."""
