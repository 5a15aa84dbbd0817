"""One event loop for all cases, since making one costs more than a case."""

import asyncio
import atexit

LOOP = asyncio.new_event_loop()
atexit.register(LOOP.close)
run = LOOP.run_until_complete
