"""Device profiles: their constants, the bundled ones, and those derived from specifications."""
