"""One small driver a guest, and the channel that they all speak."""
