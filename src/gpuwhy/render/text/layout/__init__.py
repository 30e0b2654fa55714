"""The parts that terminal pages are built from."""
