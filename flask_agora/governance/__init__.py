"""The gate, policies, permissions, approvals, pauses and the audit log."""
