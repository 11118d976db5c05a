"""Learning from a stream: lessons go in, and a model that follows them comes out."""
