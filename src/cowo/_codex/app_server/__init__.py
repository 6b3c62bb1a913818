"""One running app-server: its process, its JSON-RPC connection and its hooks."""
