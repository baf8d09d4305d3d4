"""This package reads, linearises and scores constituency trees."""
