"""What every run shares: the transaction, its lifecycle, waits, leases, jobs and the outbox."""
