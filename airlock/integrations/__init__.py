"""Airlock inside agent frameworks and coding agents. Each module imports only its own."""
