"""A table's extra columns reach plug-ins, weigh the pairs, and serve as source factors."""

import dataclasses
import json

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from nmt import NmtError, Translator, register
from nmt.data.factors import Factors
from nmt.data.token_files import Sentences
from nmt.model.folder import ModelFolder
from nmt.training.batches import GlobalBatch
from nmt.training.execution import cpu_modules
from nmt.training.execution.plan import Plan
from tests.helpers import MICRO, demo_lines, pack, write_lines
from tests.training.updates import an_update, an_updater, as_on_a_gpu, sentence_pairs

PAIRS = list(zip(demo_lines("train.en")[:150], demo_lines("train.de"), strict=False))
PREPARE = "prepare x -s en -t de --train x.tsv subwords.vocab_size=400"
SHORT = f"{MICRO} train.max_steps=3 search.max_len_b=2"


def write_table(nmt, header, rows, name="x.tsv"):
    write_lines(nmt.root / name, ["\t".join(row) for row in [("en", "de", *header), *rows]])


def test_each_cell_stays_with_its_pair_through_cleaning_mixing_and_transforms(nmt):
    rows = [(s, t, f"é {len(s)}", t[:7]) for s, t in PAIRS]
    write_table(nmt, ["Size", "start"], [rows[0], ("", "empty", "1", "2"), *rows])
    nmt(f"{PREPARE} --extra-column start --extra-column size")
    write_lines(nmt.root / "more.tsv", [f"{n} cats\t{n} Katzen" for n in range(20)])
    nmt("prepare more -s en -t de --train more.tsv")
    seen = {"transform": [], "term": []}

    @register("transform", "look")
    def look(source, target, random, columns):
        seen["transform"].append((source, target, columns))
        return source, target

    @register("loss_term", "peek")
    def peek(output, batch):
        assert len(batch.columns["start"]) == len(batch.target_layout.lengths)
        targets = batch.target.split(batch.target_layout.lengths.tolist())
        seen["term"] += zip(targets, batch.columns["start"], strict=True)
        return output.encoder_states.square().sum() * 0

    nmt(f"train --corpus x --run a {SHORT} train.mix={{more:1}} train.transforms=[look] "
        "train.loss_terms=[peek] train.max_tokens=100")  # fmt: skip
    for source, target, columns in seen["transform"]:
        own = {"start": target[:7].strip(), "size": f"é {len(source)}"}
        assert columns == (
            dict.fromkeys(own, "")
            if "Katzen" in target and "cats" in source and source[0].isdigit()
            else own
        )
    decode = ModelFolder(nmt.run("a") / "last").vocabulary.target.decode
    texts = [(decode(ids[:-1].tolist()), cell) for ids, cell in seen["term"] if ids.any()]
    assert len(texts) > 30 and {cell for _, cell in texts} > {""}
    assert all(cell == ("" if text[0].isdigit() else text[:7].strip()) for text, cell in texts)


def test_json_gives_numbers_and_lists_as_cells(nmt):
    rows = [{"translation": {"en": s, "de": t}, "w": 0.5, "pos": ["A", "B"]} for s, t in PAIRS[:3]]
    write_lines(nmt.root / "x.jsonl", map(json.dumps, rows))
    nmt("prepare x -s en -t de --train x.jsonl --extra-column w --extra-column pos")
    cells = [(nmt.root / f"data/x/train.column-{n}").read_text() for n in (1, 2)]
    assert cells == ["0.5\n" * 3, "A B\n" * 3]


@pytest.mark.parametrize(
    ("criterion", "route"),
    [
        *(("cross_entropy", route) for route in ("kernels", "filler", "graph")),
        *(("rdrop", "kernels"), ("from_logits", "kernels")),
    ],
)
def test_a_weight_multiplies_its_pairs_gradient(monkeypatch, criterion, route):
    register("criterion", "from_logits")(
        lambda logits, target, forward: (
            F.cross_entropy(logits, target, reduction="sum", label_smoothing=0.1),
            {},
        )
    )

    def weighted(seed):
        weights = np.random.default_rng(seed).choice([0, 0.5, 1, 3], 20).astype(np.float32)
        return GlobalBatch.of(dataclasses.replace(an_update(20, seed).pairs, weights=weights))

    settings = {"train.criterion": criterion, "train.max_tokens": 4096 if route == "graph" else 60}
    if route == "filler":
        monkeypatch.setattr(cpu_modules, "BEATS_PYTORCH", False)
        settings["train.precision"] = "bf16"
    updater, usual = an_updater(settings, output_bias=True), list(map(weighted, range(8)))
    if route == "graph":
        with as_on_a_gpu():
            updater.warm_up(14, usual, earlier=Plan("flash", cuda_graph=True))
    else:
        updater.warm_up(14, usual)
    assert updater.plan.cuda_graph == (route == "graph")
    assert updater.runner.pads_to_buckets == (route == "filler")

    model, batch, losses = updater.model, weighted(3), []
    for source, target in zip(*sentence_pairs(20, 3), strict=True):
        logits = model.logits(model(*pack([source]), *pack([target])))
        loss = F.cross_entropy(logits, torch.tensor(target), reduction="sum", label_smoothing=0.1)
        losses.append(loss * (2 if criterion == "rdrop" else 1) / batch.target_tokens)
    total = torch.stack(losses) @ torch.from_numpy(batch.pairs.weights)
    expected = torch.cat([g.flatten() for g in torch.autograd.grad(total, updater.parameters)])
    updater.update(batch, 1, rate_factor=0.0)
    found = torch.cat([each.grad.flatten() for each in updater.parameters])
    tolerance = 0.05 if route == "filler" else 1e-4
    assert (found - expected).norm() < tolerance * expected.norm()
    assert updater.take_statistics()["loss"] == pytest.approx(sum(losses).item(), rel=tolerance)


def test_pairs_of_weight_zero_teach_nothing_and_bad_weights_are_named(nmt):
    def weights_after(cell, more=""):
        write_table(nmt, ["w"], [(*pair, cell) for pair in PAIRS])
        nmt(f"{PREPARE} --extra-column w")
        run = f"r{len(list(nmt.root.glob('runs/*')))}"
        nmt(f"train --run {run} {SHORT} optim.weight_decay=0 {more}")
        return Translator.load(nmt.run(run) / "last").model.output_weight

    untrained = weights_after("1", "optim.lr=1e-30 optim.muon_lr=1e-30")
    assert weights_after("0,0", "train.weight_column=w").equal(untrained)
    assert not weights_after("", "train.weight_column=w").equal(untrained)
    assert "Choose from: w" in nmt.fails(f"train --run b {SHORT} train.weight_column=ww")
    for cell in ("1,000", "-1", "nan", "high"):
        write_table(nmt, ["w"], [(*pair, cell) for pair in PAIRS])
        message = nmt.fails(f"train --run b {SHORT} train.weight_column=w")
        assert f"column-1, line 1: the weight '{cell}'" in message
    assert "has no extra column v. " in nmt.fails(f"{PREPARE} --extra-column v")
    assert "for a corpus of one direction" in nmt.fails(f"{PREPARE} --extra-column w --both-ways")


def test_each_token_gets_the_labels_of_its_word(trained):
    tokenizer = ModelFolder(trained.run("mine") / "last").vocabulary.source
    factors, size = Factors({"a": ["x", "y"], "b": ["p"]}, tokenizer), tokenizer.size
    lines = ["The ☃ zebra,  runs", "", "One two"]
    cells = [["x y new x", "", "x"], ["p p p q", "", "p p"]]
    ids = Sentences.from_lists(tokenizer.encode(lines), tokenizer.eos_id)
    expected = []
    for line, codes in zip(lines, [[4, 5, 3, 1], [], [3, 3]], strict=True):
        words = tokenizer.encode(line.split())
        expected += [code * size for code, own in zip(codes, words, strict=True) for _ in own] + [0]
    expected.insert(expected.index(size), 3 * size)  # A second space starts no word.
    assert factors.added_to(ids, cells).tolist() == expected


def test_a_model_learns_what_only_the_factors_say(nmt):
    random, words = np.random.default_rng(0), ["dog", "cat", "bird", "fish", "horse", "cow"]
    rows = []
    for number in range(400):
        own, label = random.choice(words, 3).tolist(), random.choice(["yes", "no"])
        target = "Ja, so ist es." if label == "yes" else "Nein, gar nicht."
        rows.append((f"{' '.join(own)} {number}", target, f"- {label} - -"))
    write_table(nmt, ["hint"], rows[20:])
    write_table(nmt, ["hint"], rows[:20], "v.tsv")
    nmt(f"{PREPARE} --valid v.tsv --test v.tsv --extra-column hint cleaning.drop_overlap=false")
    nmt(f"train --run a {MICRO} model.source_factors=[hint] train.max_steps=90 model.dropout=0")
    assert nmt.log("a")[-1]["valid_chrf"] == 100
    assert nmt("generate").stdout.splitlines() == [row[1] for row in rows[:20]]

    assert len(nmt("score --log-prob --split valid --by-sentence").stdout.splitlines()) >= 20

    write_lines(nmt.root / "in.en", ["dog cow cat 7"] * 2)
    write_lines(nmt.root / "in.hint", ["- no - -", "- yes - -"])
    expected = ["Nein, gar nicht.", "Ja, so ist es."]
    assert nmt("generate -i in.en --factor hint=in.hint").stdout.splitlines() == expected
    assert "needs the source factors hint" in nmt.fails("generate -i in.en")
    assert "needs its source factors" in nmt.fails("translate in.en --format text -o out.txt")
    assert "source_factors" in nmt.fails("export --format transformers -o out")

    translator = Translator.load(nmt.run("a") / "last", precision="int8")
    sources, hints = ["dog cow cat 7"] * 2, {"hint": ["- no - -", "- yes - -"]}
    assert translator.translate(sources, factors=hints) == expected
    right, wrong = map(sum, translator.log_probs(sources, expected[:1] * 2, factors=hints))
    assert right > wrong + 1
    both = translator.translate(
        ["Dog cow cat 7. Cow cat dog 8."], factors={"hint": ["- yes - - - no - -"]}
    )
    assert both == [f"{expected[1]} {expected[0]}"]
    with pytest.raises(NmtError, match="Line 1 has 4 words, but its factor hint has 1 label"):
        translator.translate(sources[:1], factors={"hint": ["no"]})

    write_table(nmt, ["hint"], [*rows[20:], ("one more", "noch eins", "-")])
    message = nmt.fails(f"train --run b {SHORT} model.source_factors=[hint]")
    assert "line 381: hint has 1 label for the 2 words of 'one more'" in message
