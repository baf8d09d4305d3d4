"""These classes stand in for a model, and their right answers are known."""

import random
import re

import numpy as np

from nmt.documents.document import translate_documents
from nmt.documents.file_formats import KINDS, format_of
from nmt.documents.inline_codes import Unit, written
from nmt.documents.pipeline import translate_units
from nmt.documents.translation_job import Job
from nmt.inference.alignment import along_the_diagonal
from nmt.inference.segments import Translation
from nmt.progress import Reporter


class Echo:
    """This model returns its input, and remembers it."""

    def __init__(self, target="de"):
        self.languages, self.seen = ("en", target), []

    def rewrite(self, sentence):
        return sentence

    def translate(self, sentences):
        self.seen += sentences
        return [[Translation(self.rewrite(each), 0.0, [], [-0.1])] for each in sentences]

    def align(self, pairs):
        """Align each word with the same word, in any case and spelt in either direction."""
        found = []
        for pair in pairs:
            theirs = [pair.source[a:b].lower() for a, b in pair.source_words]
            ours = [pair.target[a:b].lower() for a, b in pair.target_words]
            same = np.array([[t in (s, s[::-1]) for s in theirs] for t in ours])
            weights = same * (1 + along_the_diagonal(pair) * 100) + along_the_diagonal(pair) / 100
            found.append(weights / weights.sum(1, keepdims=True))
        return found


class Shout(Echo):
    def rewrite(self, sentence):
        return sentence.upper()


class Mirror(Echo):
    """This model reverses the words before the final stop."""

    def rewrite(self, sentence):
        words, stop = re.fullmatch(r"(.*?)([.!?]*)", sentence).groups()
        return " ".join(reversed(words.split())) + stop


class Table(Echo):
    """This model has some fixed translations, and writes any other text in capitals."""

    def __init__(self, translations, target="de"):
        super().__init__(target)
        self.rewrite = lambda sentence: translations.get(sentence, sentence.upper())


_JUNK = (
    "Hund läuft X1 X2 17 43 % %s %d %(a)s 100% { } {0} {x} <b> </b> < > & &amp; ' \" \\ "
    "* ** _ ` [ ] ]( ( ) | # - 1. --> ]]> $ <unk> . , ! 狗 。 :: ~~ + = \x01 l'"
)
JUNK = _JUNK.split()


class Chaos(Echo):
    """This model drops, repeats, shuffles and invents words, and its alignment is noise."""

    def __init__(self, seed, target="de"):
        super().__init__(target)
        self.random = random.Random(seed)

    def rewrite(self, sentence):
        choices = self.random.choice([JUNK, sentence.split(), sentence.split() * 9 + JUNK])
        words = self.random.choices(choices, k=self.random.choice([0, 1, 2, 5, 12]))
        return "".join(word + self.random.choice(["", " ", " ", " "]) for word in words).strip()

    def align(self, pairs):
        generator = np.random.default_rng(self.random.getrandbits(32))
        shapes = ((len(pair.target_words), len(pair.source_words)) for pair in pairs)
        return [generator.dirichlet(np.full(columns, 0.2), rows) for rows, columns in shapes]


class Notes(Reporter):
    def __init__(self):
        super().__init__(quiet=True)
        self.warnings = []

    def warn(self, message):
        self.warnings.append(message)


def text(source, model, **details):
    (result,) = translate_units([Unit([source], "line 1", **details)], model)
    return written(result.pieces)


def flags(source, model):
    (result,) = translate_units([Unit([source], "line 1")], model)
    return [flag for row in result.checked for flag in row.flags]


def translated(job):
    translate_documents([read := KINDS[format_of(job.name, job.data)].read(job)])
    return read.finished()


def job_for(name, content, model):
    """Translate a file, and return the job and the source language that the file states."""
    data, stated = content.encode() if isinstance(content, str) else content, []
    job = Job(name, data, lambda source, _: stated.append(source) or model, Notes())
    translated(job)
    return job, *stated


def document(name, content, model, reporter=None):
    """Translate a file, and return text or bytes, as `content` is."""
    data = content.encode() if isinstance(content, str) else content
    job = Job(name, data, lambda *_: model, reporter or Notes())
    result = translated(job)
    return result.decode() if isinstance(content, str) else result
