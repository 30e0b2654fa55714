"""The parts that the text of several results, or of a long one, is made of."""
