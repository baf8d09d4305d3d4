"""Make a small model of each variant in fairseq's environment, and record its output."""

import contextlib
import json
import sys
from pathlib import Path

import sacremoses
import sentencepiece
import torch
from fairseq import checkpoint_utils, options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq_cli import preprocess, train
from subword_nmt import apply_bpe, learn_bpe

SHAPE = {"layers": 2, "embed-dim": 16, "ffn-embed-dim": 24, "attention-heads": 2}


def splitters(kind, text):
    """Return for each language a function from raw text to the pieces that fairseq sees."""
    if kind == "spm":
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(text["en"] + text["de"]), model_prefix="spm", vocab_size=120
        )
        model = sentencepiece.SentencePieceProcessor("spm.model")
        return dict.fromkeys(text, lambda line: " ".join(model.encode(line, out_type=str)))
    if kind == "words":
        return dict.fromkeys(text, str)

    def tokenise(lang, line):
        return sacremoses.MosesTokenizer(lang).tokenize(line, True, return_str=True)

    with Path("codes").open("w") as codes:
        learn_bpe.learn_bpe([tokenise(x, line) for x in text for line in text[x]], codes, 80)
    if kind == "fastbpe":
        import fastBPE

        merges = Path("codes").read_text().splitlines()[1:]
        Path("codes").write_text("".join(f"{merge} 1\n" for merge in merges))
        fast = fastBPE.fastBPE("codes")
        return {x: lambda line, x=x: fast.apply([tokenise(x, line)])[0] for x in text}
    with Path("codes").open() as codes:
        bpe = apply_bpe.BPE(codes)
    return {x: lambda line, x=x: bpe.process_line(tokenise(x, line)) for x in text}


def make(text, kind, binarizing, training):
    split = splitters(kind, text)
    for lang, lines in text.items():
        Path(f"text.{lang}").write_text("".join(f"{split[lang](line)}\n" for line in lines))
    arguments = f"-s en -t de --trainpref text --validpref text --destdir bin {binarizing}"
    preprocess.main(options.get_preprocessing_parser().parse_args(arguments.split()))
    shape = " ".join(f"--{s}-{k} {v}" for s in ("encoder", "decoder") for k, v in SHAPE.items())
    arguments = (
        f"bin --cpu --arch transformer {shape} --optimizer adam --lr 0.02 --max-tokens 600 "
        f"--max-update 25 --num-workers 0 --disable-validation --save-dir . {training}"
    )
    parsed = options.parse_args_and_arch(options.get_training_parser(), arguments.split())
    train.main(convert_namespace_to_omegaconf(parsed))
    if "--encoder-learned-pos" in training:
        write_as_in_2019("checkpoint_last.pt")

    (model,), config, task = checkpoint_utils.load_model_ensemble_and_task(["checkpoint_last.pt"])
    config.generation.beam, config.generation.max_len_b = 1, 20
    generator, cases = task.build_generator([model.eval()], config.generation), []
    for line in text["en"][:6]:
        source = task.src_dict.encode_line(split["en"](line), add_if_not_exist=False).long()[None]
        given = {"src_tokens": source, "src_lengths": torch.tensor([source.size(1)])}
        target = generator.generate([model], {"net_input": given})[0][0]["tokens"]
        logits = model(**given, prev_output_tokens=target.roll(1)[None])[0][0]
        ids = {"source": source[0].tolist(), "target": target.tolist()}
        cases.append({"line": line, "logits": logits.tolist(), **ids})
    Path("expected.json").write_text(json.dumps(cases))


def write_as_in_2019(path):
    """fairseq then reads this through its own code for old files."""
    state = torch.load(path)
    state["args"], weights = state.pop("cfg")["model"], state["model"]
    for name in [name for name in weights if ".q_proj." in name]:
        thirds = [weights.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        weights[name.replace("q_proj.", "in_proj_")] = torch.cat(thirds)
    norms = {"encoder": ["self_attn", "final"], "decoder": ["self_attn", "encoder_attn", "final"]}
    for name in list(weights):
        for number, norm in enumerate(norms[name.partition(".")[0]]):
            if f".{norm}_layer_norm." in name:
                weights[name.replace(f"{norm}_layer_norm", f"layer_norms.{number}")] = weights.pop(
                    name
                )
    weights["decoder.embed_out"] = weights.pop("decoder.output_projection.weight")
    torch.save(state, path, _use_new_zipfile_serialization=False)


if __name__ == "__main__":
    task = json.load(sys.stdin)
    for name, variant in task["variants"].items():
        Path(name).mkdir()
        with contextlib.chdir(name):
            make(task["text"], *variant)
