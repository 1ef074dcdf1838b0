"""The MCP proxy. It relays parsed JSON-RPC messages, so what it does not know passes through.

    client ─ stdio | listen ─ Session ─ Server | Hub ─ Child | Remote ─ server

A `Session` is one client's conversation, and the only part that judges or masks anything.
"""
