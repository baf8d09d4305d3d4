"""These defaults are of arguments that are no settings. The library and the commands share them."""

TEACHER_BEAM = 8

# These defaults are the server's.
HOST = "127.0.0.1"
PORT = 5000
MAX_CHARS = 10_000
MAX_FILE_MB = 5
MAX_QUEUE = 64
