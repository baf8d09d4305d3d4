"""Each module declares the settings of one job, with their defaults and meanings."""
