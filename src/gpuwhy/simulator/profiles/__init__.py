"""Device profiles: their format, the bundled ones, and those derived from specifications."""
