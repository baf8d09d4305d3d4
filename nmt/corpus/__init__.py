"""Raw parallel text: fetching, reading, cleaning and storing it."""
