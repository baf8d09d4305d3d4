"""The most that nmt takes of anything whose cost could otherwise grow without bound.

docs/limits.md has the same figures in a table, and a test keeps the two in step.
"""

# Files.
LINE_CHARACTERS = 10_000_000
JSON_CHARACTERS = 200_000_000
WORKBOOK_TEXT_BYTES = 1_000_000_000
INLINE_DEPTH = 100
TREE_DEPTH = 10_000
TERM_CHARACTERS = 1000
RETRY_AFTER_SECONDS = 600

# Models and training.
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

# Translating and scoring.
HYPOTHESES = 1024
TER_WORDS = 500
REPORT_CHARACTERS = 50_000
ATTENTION_TOKENS = 256
