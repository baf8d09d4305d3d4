"""What a training run leaves on disk, and what is made from it afterwards."""
