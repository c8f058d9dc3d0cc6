"""What a job will do and what it will need, settled before any row is read."""
