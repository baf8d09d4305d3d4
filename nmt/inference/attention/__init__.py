"""What a model attends to while it translates a sentence, as numbers and pictures."""
