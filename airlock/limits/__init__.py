"""Rates, budgets, concurrency, delegated grants, the circuit breaker, retry and time-outs."""
