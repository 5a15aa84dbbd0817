"""Python runs this in each process that the tests start, since `support.environment` puts this folder on its path."""

import gc

# With the usual 700, a process that imports a framework spends 40% of its start looking for garbage.
gc.set_threshold(50_000)
