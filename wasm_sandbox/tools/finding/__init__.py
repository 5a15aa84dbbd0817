"""Finding a tool among many: an overview, a search, and the names nearest to a misspelt one."""
