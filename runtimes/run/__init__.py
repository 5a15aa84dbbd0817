"""The parts of one run that every runtime uses: its progress, its tool calls, and its bridge to a sync caller."""
