"""These constants limit everything whose cost could otherwise grow without bound.

docs/reference/limits.md has the same figures in a table, and a test keeps the two in step.
"""

# These limits apply to files.
LINE_CHARACTERS = 10_000_000
JSON_CHARACTERS = 200_000_000
WORKBOOK_TEXT_BYTES = 1_000_000_000
INLINE_DEPTH = 100
TREE_DEPTH = 10_000
TERM_CHARACTERS = 1000
SENSES = 20  # A glossary may give one term this many translations.
RETRY_AFTER_SECONDS = 600

# These limits apply to models and training.
PIECES = 1_000_000
ADDED_PIECES = 100_000
LORA_RANK = 1024
LAYERS = 1000
HEADS = 1024
WIDTH = 32_768
FEED_FORWARD_WIDTH = 262_144
POSITIONS = 131_072
MIX_WEIGHT = 10_000
PROCESSES = 256
SWEEP_RUNS = 1000

# These limits apply to translating and scoring.
HYPOTHESES = 1024
TER_WORDS = 500
REPORT_CHARACTERS = 50_000
ATTENTION_TOKENS = 256

# These limits apply to documents.
DOCUMENT_BYTES = 100_000_000
DOCUMENT_DEPTH = 200
ICU_READINGS = 256

# These limits apply to the server, whose options set some more.
BODY_BYTES = 2_000_000
BODY_SECONDS = 60
TEXTS_IN_A_REQUEST = 200
ALTERNATIVES = 9
QUEUE = 4096
DOWNLOADS = 1000
DOWNLOAD_BYTES = 250_000_000
DOWNLOAD_SECONDS = 1800
SHUTDOWN_SECONDS = 30
