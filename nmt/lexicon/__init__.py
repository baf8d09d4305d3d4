"""Judge whether two sentences translate each other, by what the text itself can teach."""
