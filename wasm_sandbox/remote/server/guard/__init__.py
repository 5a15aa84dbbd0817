"""Keeps slow and silent clients from using up a server. `wasm-sandbox serve` and `wasm-sandbox mcp --http` both use it.

uvicorn has no time limit for a request or an answer, and none on the number of connections. So `server` accepts the
connections itself, and `clients` bounds their number. Each is a `client`, which sits between the socket and uvicorn.
`exchange` tells it what the application waits for, and `pace` says when it has waited long enough.
"""
