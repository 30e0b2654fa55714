"""What a column's name and its cells mean: fields, units, numbers and times."""
