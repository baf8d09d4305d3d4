"""From a teacher to a student: the text that it learns from, its folder, and how they compare."""
