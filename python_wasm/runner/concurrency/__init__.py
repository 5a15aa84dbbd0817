"""Threads, pools and asyncio, in a guest that has one thread and no sockets."""
