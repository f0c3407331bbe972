"""Arrays with named axes, coordinates and CF attributes, in whatever format."""
