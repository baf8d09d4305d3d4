"""Other toolkits' formats, converted at the boundary."""
