"""A model at work elsewhere: behind HTTP, on a cluster, or inside another library."""
