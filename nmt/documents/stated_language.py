"""Read the languages that a document states, for itself and for its parts."""

from nmt.documents.inline_codes import has_letters
from nmt.documents.markup_tree import Node
from nmt.documents.translation_job import Job
from nmt.text.languages import are_distinct_languages

LANGUAGE_ATTRIBUTES = ("xml:lang", "lang")  # If an element has both, the first counts.
_NO_LANGUAGE = ("", "und", "mul")
_NO_TEXT = ("head", "script", "style")


def language_in(attributes: dict[str, str]) -> str | None:
    stated = next((attributes[key].strip() for key in LANGUAGE_ATTRIBUTES if key in attributes), "")
    # The attribute may hold a template's code in place of a language code.
    is_code = stated.replace("-", "").replace("_", "").isalnum()
    return stated if is_code and stated.lower() not in _NO_LANGUAGE else None


def language_of_page(root: Node) -> str | None:
    """Return the language that the page states, or else that of an element around all its text."""
    page = root.child("html") or root
    for node in filter(None, [page.child("body"), page]):
        if stated := language_in(node.values):
            return stated
    for node in root.descendants():
        if is_content_language(node):
            return language_in({"lang": node.get("content")})
    while True:
        with_text = [
            each
            for each in page.children
            if each.name not in _NO_TEXT and has_letters(each.text + each.all_text())
        ]
        if len(with_text) != 1:
            return None
        if stated := language_in((page := with_text[0]).values):
            return stated


def is_content_language(node: Node) -> bool:
    return node.name == "meta" and node.get("http-equiv").lower() == "content-language"


class DocumentLanguages:
    def __init__(self, job: Job, stated: str | None) -> None:
        """Choose the job's model. The user may have overruled the document's `stated` language."""
        self.job, self.stated = job, stated
        self.source, self.target = job.model(stated).languages

    def is_other(self, language: str) -> bool:
        """Tell whether a part in this language must be kept from the model."""
        own = list(filter(None, [self.stated, self.source]))
        return bool(own) and all(are_distinct_languages(language, each) for each in own)

    def leave(self, place: str, language: str) -> None:
        """Record that a part in another language stays untranslated, if it needs a translation.

        A part needs none if it is in the target language, or in zxx, which means no language.
        """
        is_target = self.target and not are_distinct_languages(language, self.target)
        if not is_target and language != "zxx":
            self.job.leave(place, f"the text says that it is in {language}")
