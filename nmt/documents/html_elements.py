"""These sets say what HTML's elements do to a sentence, in a web page or in any other text."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These elements have no end tag.
VOID = _names("area base br col embed hr img input link meta param source track wbr")
# A sentence goes on through these, and through custom elements. All others end it.
PHRASING = _names(
    "a abbr acronym b bdi bdo big br cite code data del dfn em font i img input ins kbd mark math "
    "nobr output picture q ruby s samp small source span strike strong sub sup svg time tt u var "
    "wbr"
)
BLOCK = _names(
    "address article aside blockquote body button caption center dd details div dl dt fieldset "
    "figcaption figure footer form h1 h2 h3 h4 h5 h6 head header hr html label legend li main nav "
    "ol optgroup option p pre section select summary table tbody td tfoot th thead title tr ul"
)
# The content of these elements is not prose.
VERBATIM = _names("code kbd math pre samp script style svg textarea tt var xmp")
