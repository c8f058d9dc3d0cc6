"""Results in zarr. docs/store.md defines the format."""
