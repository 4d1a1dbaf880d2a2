"""Opens repairs of formats 1 to 3, which are no longer written. Only `files` imports this."""
