"""Read the pretrained model that a run starts from, and fit its vocabulary to the run's text."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from nmt.config.sections.train import TrainConfig
from nmt.corpus.prepared import Corpus
from nmt.errors import NmtError
from nmt.finetuning.directions import languages_with_tokens
from nmt.finetuning.new_languages import new_languages
from nmt.model.config import ModelConfig, TokenConfig
from nmt.model.folder import WEIGHTS, ModelFolder
from nmt.model.languages import ModelLanguages
from nmt.model.next_word import word_marks
from nmt.model.transformer import EMBEDDING_NAMES
from nmt.model.weights import read_weights, write_description, write_model
from nmt.progress import Reporter, counted
from nmt.runs.run import RECORD, Run
from nmt.storage.files import link_file, new_folder, remove_folder
from nmt.storage.records import read_disposable
from nmt.text.lines import read_lines
from nmt.tokenizers.base import Vocabulary
from nmt.tokenizers.changes import TableChanges

_MOST_NAMED = 60  # A message lists at most this many characters.


@dataclass(frozen=True)
class Start:
    folder: Path
    languages: ModelLanguages  # This holds the config and the vocabulary, as fitted to the run.
    changes: tuple[TableChanges, TableChanges]  # These apply to the source and target embeddings.

    @property
    def new_rows(self) -> list[int]:
        return [len(each.added) for each in self.changes]

    @property
    def is_changed(self) -> bool:
        return any(each.is_changed for each in self.changes)


def fitted_start(
    folder: Path, corpora: Sequence[Corpus], config: TrainConfig, reporter: Reporter
) -> Start:
    """Fit the vocabulary of the `train.init_from` or `train.vocabulary_from` model to the text."""
    model = ModelFolder(folder).languages
    _refuse_what_it_cannot_do(folder, model.vocabulary, config)
    source, target = model.vocabulary
    texts = [functools.partial(_text, corpora, model, side) for side in (0, 1)]
    if model.vocabulary.has_same_pieces:
        tables = [TableChanges(model.vocabulary, texts)]
    else:
        tables = [TableChanges([source], texts[:1]), TableChanges([target], texts[1:])]

    needed = languages_with_tokens(corpora, model, config)
    languages = new_languages(needed, list(source.language_ids), folder, config, reporter)
    fixed_by = _why_characters_are_fixed(model.vocabulary, config)
    for table in tables:
        _see_to_rewritten_characters(table, folder, config, fixed_by, reporter)
        _fit_to_text(table, folder, config, fixed_by, reporter)
        table.add_languages(languages)

    vocabulary = Vocabulary(tables[0].tokenizers[0], tables[-1].tokenizers[-1])
    changed = _with_vocabulary(model.config, vocabulary)
    return Start(folder, ModelLanguages(changed, vocabulary), (tables[0], tables[-1]))


def _refuse_what_it_cannot_do(folder: Path, vocabulary: Vocabulary, config: TrainConfig) -> None:
    if config.subword_sampling and not vocabulary.source.can_resegment:
        raise NmtError(
            f"train.subword_sampling needs subwords that nmt learned, and {folder} has imported "
            "ones. Leave it out."
        )
    for key in ("add_subwords", "trim_vocabulary"):
        if getattr(config, key) and not all(each.is_sentencepiece for each in vocabulary):
            raise NmtError(
                f"`train.{key}` needs SentencePiece on both sides, which {folder} lacks. "
                "Leave it out."
            )


def _text(corpora: Sequence[Corpus], model: ModelLanguages, side: int) -> Iterator[str]:
    """Yield all the text that one side's tokenizer will segment in training."""
    for corpus in corpora:
        for code in dict.fromkeys(direction[side] for direction in corpus.directions):
            for path in corpus.files_in("train", code):
                yield from read_lines(path)
        if model.names_languages and side == 0:  # MADLAD's prompt is a language's token.
            yield from map(model.prompt, corpus.directions)


def _why_characters_are_fixed(vocabulary: Vocabulary, config: TrainConfig) -> str | None:
    """Return the setting that forbids adding characters to the vocabulary, if there is one."""
    if not config.add_characters:
        return "train.add_characters=false"
    # A teacher is given the student's ids, so the student must keep a vocabulary that they share.
    teachers = (ModelFolder(Path(folder)).vocabulary for folder in config.teachers)
    return "train.teachers" if any(each.hash == vocabulary.hash for each in teachers) else None


def _see_to_rewritten_characters(
    table: TableChanges, folder: Path, config: TrainConfig, fixed_by: str | None, reporter: Reporter
) -> None:
    """Keep the characters that the tokenizer would normalise away, or report their loss.

    In many orthographies, a curly apostrophe or a raised digit is a letter.
    """
    if not (rewritten := table.rewritten_characters()):
        return
    # A character that was kept and not added would become <unk>, which is worse than rewriting it.
    if config.keep_characters and not fixed_by:
        table.keep_characters(rewritten)
        count = counted(len(rewritten), "character")
        reporter.note(f"Keeping {count} that {folder} would rewrite: {_first_few(rewritten)}")
    elif lost := [f"{_visible(a)}→{_visible(b)}" for a, b in rewritten.items() if a not in b]:
        setting = fixed_by if config.keep_characters else "train.keep_characters=false"
        reporter.note(
            f"With {setting}, the model rewrites {counted(len(lost), 'character')} of the text, "
            f"and will never write them: {_first_few(lost)}"
        )


def _fit_to_text(
    table: TableChanges, folder: Path, config: TrainConfig, fixed_by: str | None, reporter: Reporter
) -> None:
    if config.trim_vocabulary:
        table.trim(config.trim_vocabulary)
        reporter.note(f"Keeping {len(table.kept):,} of the {table.old_size:,} pieces.")
    if missing := table.missing_characters():
        noun = "character" if max(map(len, missing)) == 1 else "piece"
        lack = f"{counted(len(missing), noun)} that {folder} cannot spell: {_first_few(missing)}"
        if not fixed_by:
            table.add_characters(missing)
            reporter.note(f"Adding {lack}")
        else:
            reporter.warn(f"With {fixed_by}, <unk> stands for {lack}")
    if not fixed_by and (spaces := table.spaces_in_bytes()):
        table.add_characters(spaces)
        reporter.note(
            f"Adding {counted(len(spaces), 'character')} of spacing: {_first_few(spaces)}"
        )
    if config.add_subwords:
        added = table.add_subwords(config.add_subwords)
        why = ", since no others are common in the text" if added < config.add_subwords else ""
        reporter.note(f"Adding {counted(added, 'subword')}{why}.")


def _first_few(texts: Iterable[str]) -> str:
    shown = list(map(_visible, texts))
    return " ".join(shown[:_MOST_NAMED]) + (" and more" if shown[_MOST_NAMED:] else "")


def _visible(text: str) -> str:
    return text if text.isprintable() and text.strip() else ascii(text)


def _with_vocabulary(config: ModelConfig, vocabulary: Vocabulary) -> ModelConfig:
    ids = dataclasses.asdict(TokenConfig.of(vocabulary))
    moved = {key: value for key, value in ids.items() if key.endswith(("_size", "_id"))}
    if config.tokens.start_id is None:
        moved["start_id"] = None
    return dataclasses.replace(config, tokens=dataclasses.replace(config.tokens, **moved))


def clear_start(run: Run, config: TrainConfig) -> None:
    """Remove the `start` folder left by an attempt that ended before its first checkpoint."""
    if not run.start.exists():
        return
    is_input = (
        config.vocabulary_model and run.start.resolve() == Path(config.vocabulary_model).resolve()
    )
    if read_disposable(run.folder / RECORD).get("has_start") and not is_input:
        remove_folder(run.start)
    elif config.init_from:
        raise NmtError(f"The run may need {run.start}, which is taken. Choose another `run`.")


def store_start(run: Run, start: Start, config: ModelConfig) -> None:
    """Store the pretrained model in the run, since LoRA needs it even if the original goes away."""
    vocabulary = start.languages.vocabulary
    with new_folder(run.start) as folder:
        if start.is_changed:
            write_model(folder, config, vocabulary, _resized_weights(start), {})
        else:
            write_description(folder, config, vocabulary)
            link_file(start.folder / WEIGHTS, folder / WEIGHTS)


def _resized_weights(start: Start) -> dict[str, Tensor]:
    weights, (source, target) = read_weights(ModelFolder(start.folder)), start.changes
    tables = EMBEDDING_NAMES[start.languages.config.architecture.tie_embeddings]
    of_source, of_target, of_output = (f"embeddings.{table}" for table in tables)
    # Tied tables have one name, and so one entry.
    by_name = {of_source: source, of_target: target, of_output: target, "output_bias": target}
    for name, changes in by_name.items():
        if name in weights:
            weights[name] = _resized(weights[name], changes)
    if start.languages.config.architecture.next_word:
        weights |= word_marks(start.languages.vocabulary)
    return weights


def _resized(table: Tensor, changes: TableChanges) -> Tensor:
    """Turn a table of [old pieces, ...] into [pieces, ...]: the kept rows, then the new ones."""
    mean = table.mean(0, dtype=torch.float32)
    resized = table[torch.tensor(changes.kept + [0] * len(changes.added))]
    for index, blend in enumerate(changes.added.values(), len(changes.kept)):
        resized[index] = mean + sum(share * (table[old] - mean) for old, share in blend.items())
    return resized
