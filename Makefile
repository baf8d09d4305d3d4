# `make PYTHON=python3 TARGET` uses that environment and its torch in place of .venv.
ifeq ($(origin PYTHON),command line)
INSTALLED := install
else
PYTHON := .venv/bin/python
INSTALLED := .venv/.installed
endif

NMT := $(PYTHON) -m nmt_cli
PYTEST := $(PYTHON) -m pytest

.PHONY: help install quickstart multi30k test test-slow test-oldest test-fairseq test-comet test-trackers
.PHONY: benchmark gpu-check lint docs site europarl kftt trials
.PHONY: reproduce-table2 reproduce-table3 reproduce-table4

help:  ## List the targets.
	@grep -E '^[a-z0-9-]+:.*## ' Makefile | sed -E 's/:.*## /\t/' | expand -t 20

ifeq ($(INSTALLED),install)
install:
	@$(PYTHON) -c 'import click, furo, hydra, hypothesis, sacrebleu, sentencepiece, xdist' 2>/dev/null \
		|| $(PYTHON) -m pip install --quiet --editable '.[dev]'
else
install: $(INSTALLED)  ## Install nmt and the development tools into .venv.
endif

.venv/.installed: pyproject.toml constraints.txt
	python3 -m venv .venv
	$(PYTHON) -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

quickstart: $(INSTALLED)  ## All seven commands on the built-in demo corpus.
	$(NMT) prepare demo-en-de
	$(NMT) bpe --corpus demo-en-de
	$(NMT) binarize --corpus demo-en-de
	$(NMT) train --corpus demo-en-de --run quickstart
	$(NMT) average --run quickstart
	$(NMT) generate --run quickstart > /dev/null
	@cd "$${NMT_WORKDIR:-.}" && paste -d '\n' data/demo-en-de/test.en \
		runs/quickstart/translations/test.de /dev/null | head -n 15
	$(NMT) score --run quickstart

multi30k: $(INSTALLED)  ## Train and score English-German on Multi30k.
	$(NMT) prepare multi30k-en-de
	$(NMT) train --corpus multi30k-en-de --run multi30k
	$(NMT) average --run multi30k
	$(NMT) generate --run multi30k --beam 4 > /dev/null
	$(NMT) score --run multi30k

# Options: MIRROR=FOLDER, RUN=NAME, SETTINGS='KEY=VALUE ...'.
kftt: $(INSTALLED)  ## Train and score English-Japanese on KFTT, with the defaults for its size.
	$(NMT) prepare kftt-en-ja $(if $(MIRROR),--mirror '$(MIRROR)')
	$(NMT) train --corpus kftt-en-ja --run '$(or $(RUN),kftt)' $(SETTINGS)
	$(NMT) average --run '$(or $(RUN),kftt)'
	$(NMT) score --run '$(or $(RUN),kftt)' --split test

# Options: SCALE=smoke|multi30k, CELL='base-en-de ...', SETTINGS='KEY=VALUE ...', WSJ=, PARSED=.
REPRODUCE = $(PYTHON) -m reproduce $(@:reproduce-%=%) $(if $(SCALE),--scale $(SCALE)) \
	$(CELL:%=--cell %) $(if $(WSJ),--wsj '$(WSJ)') $(if $(PARSED),--parsed '$(PARSED)') $(SETTINGS)

reproduce-table2: $(INSTALLED)  ## The paper's translation results on WMT14.
	$(REPRODUCE)

reproduce-table3: $(INSTALLED)  ## The paper's variations on the architecture.
	$(REPRODUCE)

reproduce-table4: $(INSTALLED)  ## The paper's constituency parsing results.
	$(REPRODUCE)

test: $(INSTALLED)  ## The tests, with a small case of each kind.
	$(PYTEST) -n 2 --dist worksteal -m 'not (slow or cuda or fairseq or comet or trackers)'

test-slow: $(INSTALLED)  ## The full matrices.
	$(PYTEST) -n 2 -m slow

test-oldest: $(INSTALLED)  ## A workflow on the lower bounds, with the oldest torch (several GB).
	NMT_TEST_OLDEST_TORCH=1 $(PYTEST) tests/test_lower_bounds.py

test-fairseq: $(INSTALLED)  ## Check the importer against fairseq, installed into .peers.
	$(PYTEST) -m fairseq tests/interop

test-trackers: $(INSTALLED)  ## Check the callbacks against wandb and MLflow, which it installs.
	$(PYTHON) -m pip install --quiet --editable '.[wandb,mlflow]'
	$(PYTEST) -m trackers tests/training/test_trackers.py

test-comet: $(INSTALLED)  ## Check COMET against unbabel-comet, installed into .peers.
	$(PYTEST) -m comet tests/scoring

benchmark: $(INSTALLED)  ## Speed against the peers. Options: ONLY='base tiny', ROUNDS=3.
	$(PYTHON) -m benchmarks $(ONLY) $(if $(ROUNDS),--rounds $(ROUNDS))

# Options: ONLY='base decoding', RESULTS=FOLDER, MINUTES=, MIRROR=, SETTINGS=, SCALE=smoke.
gpu-check: $(INSTALLED)  ## The CUDA tests and a table of speeds, in under eight minutes.
	$(PYTHON) -m benchmarks.gpu_check $(ONLY) $(SETTINGS) $(if $(filter smoke,$(SCALE)),--smoke) \
		$(if $(RESULTS),--results '$(RESULTS)') $(if $(MINUTES),--minutes $(MINUTES)) \
		$(if $(MIRROR),--mirror '$(MIRROR)')

# Options: RUN=NAME, SETTINGS='KEY=VALUE ...'.
europarl: $(INSTALLED)  ## Train base on Europarl and score newstest2014: MINUTES=5 DATA=FOLDER.
	$(PYTHON) -m benchmarks.europarl '$(or $(DATA),$(error Name the text with DATA=FOLDER))' \
		--minutes $(or $(MINUTES),5) $(if $(RUN),--run '$(RUN)') $(SETTINGS)

# Options: ONLY=kftt|europarl, TRIAL_SECONDS=, MINUTES=, RESULTS=FILE, SETTINGS='KEY=VALUE ...'.
trials: $(INSTALLED)  ## Equal-cost trials of the defaults for large corpora: DATA=FOLDER.
	$(PYTHON) -m benchmarks.trials '$(or $(DATA),$(error Name the text with DATA=FOLDER))' \
		$(ONLY:%=--only %) $(if $(TRIAL_SECONDS),--seconds $(TRIAL_SECONDS)) \
		$(if $(MINUTES),--minutes $(MINUTES)) $(if $(RESULTS),--results '$(RESULTS)') $(SETTINGS)

lint: $(INSTALLED)  ## ruff, mypy and import-linter.
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(PYTHON) -c 'from importlinter.cli import lint_imports_command as lint; lint()'

docs: $(INSTALLED)  ## Write the manual's pages of settings and commands from the code.
	$(PYTHON) -m docs.make_settings
	$(PYTHON) -m docs.make_commands

site: $(INSTALLED)  ## Build the manual into build/site, and fail on a broken link.
	rm -rf build/site
	$(PYTHON) -m sphinx --quiet --fail-on-warning --conf-dir docs . build/site
	@echo Open build/site/index.html
