"""This package converts models from and to other toolkits' formats."""
