"""The work done on parts of the input. The same tasks run on threads and on a cluster."""
