"""Rows from files and arrays, a block at a time. `formats` lists the readers."""
