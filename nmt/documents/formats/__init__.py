"""Each format finds the units in its kind of file, and says how to write their translations."""
