"""The benchmark. Libraries are imported where used, so a trial holds only those that it needs."""
