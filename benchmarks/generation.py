"""Compares the generation of keras-hub language models with CTranslate2's and llama.cpp's."""

import argparse
import json
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tf_octet as octet
from benchmarks import llama_cpp
from benchmarks.runtimes import cores
from benchmarks.tables import cell, print_table
from benchmarks.texts import read_reviews
from benchmarks.timing import in_turns

_MODELS = {"distilgpt2": "distilbert/distilgpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
_PROMPT, _NEW, _LENGTH, _TEXTS = 32, 96, 128, 64
_FORMS: dict[str, dict[str, Any]] = {
    "8-bit": {},
    "no data": {"data": None},
    "4-bit": {"weight_bits": 4},
}
_GGUF_TYPES = ("Q8_0", "Q4_0")
_CONTEXTS = (128, 512, 1024, 2048)


def _inputs(ids: Any, length: int | None = None) -> dict[str, Any]:
    padding = [(0, 0), (0, length - ids.shape[1] if length else 0)]
    return {"token_ids": np.pad(ids, padding), "padding_mask": np.pad(np.ones_like(ids), padding)}


def _perplexity(model: Any, ids: Any) -> float:
    losses = [
        tf.nn.sparse_softmax_cross_entropy_with_logits(rows[:, 1:], model(_inputs(rows))[:, :-1])
        for rows in np.split(ids, len(ids) // 4)
    ]
    return float(np.exp(np.mean(losses)))


def _convert(name: str, folder: Path) -> dict[str, Any]:
    """Converts what `folder` lacks. Gives the figures of all forms, and held-out tokens."""
    record = folder / "figures.json"
    figures = json.loads(record.read_text()) if record.exists() else {}
    missing = [form for form in _FORMS if not (folder / form).exists() or form not in figures]
    if not missing:
        return figures
    import keras_hub

    model = keras_hub.models.CausalLM.from_preset(f"hf://{_MODELS[name]}")
    rows = model.preprocessor.tokenizer([text.content for text in read_reviews()[: 4 * _TEXTS]])
    ids = np.array([row[:_LENGTH] for row in rows if len(row) >= _LENGTH], np.int32)
    calibration, held_out = ids[:_TEXTS], ids[_TEXTS : 2 * _TEXTS]
    model.preprocessor = None
    model.compile(sampler="greedy")
    if "float" not in figures:
        figures["float"] = {"perplexity": _perplexity(model, held_out)}
    figures |= {"tokens": held_out[:16].ravel().tolist(), "parameters": model.count_params()}
    for form in missing:
        start = time.perf_counter()
        q = octet.quantize(model, **{"data": _inputs(calibration), **_FORMS[form]})
        seconds = time.perf_counter() - start
        q.save(folder / form)
        size = sum(file.stat().st_size for file in (folder / form).rglob("*") if file.is_file())
        figures[form] = {"perplexity": _perplexity(q, held_out), "bytes": size, "s": seconds}
        record.write_text(json.dumps(figures))
    return figures


def _ours(folder: Path, length: int) -> Callable[[Any], Any]:
    q = octet.load(folder)
    return lambda prompt: q.generate(_inputs(prompt, length), stop_token_ids=None)


def _ctranslate2(name: str, folder: Path) -> Callable[[Any], Any]:
    import ctranslate2

    if not folder.exists():
        ctranslate2.converters.TransformersConverter(_MODELS[name]).convert(
            str(folder), quantization="int8"
        )
    words = json.loads((folder / "vocabulary.json").read_text())
    generator = ctranslate2.Generator(str(folder), compute_type="int8", intra_threads=cores())

    def generate(prompt: Any) -> None:
        [result] = generator.generate_batch(
            [[words[token] for token in prompt[0]]],
            max_length=_NEW,
            min_length=_NEW,
            include_prompt_in_result=False,
        )
        if len(result.sequences_ids[0]) != _NEW:
            raise ValueError(f"CTranslate2 did not generate {_NEW} tokens.")

    return generate


def _bandwidth(size: int) -> float:
    """Bytes a second, when each core reads its share of so many again and again."""
    shares = np.array_split(np.ones(size // 8, np.int64), cores())
    times = []
    with ThreadPoolExecutor(cores()) as pool:
        for _ in range(50):
            start = time.perf_counter()
            list(pool.map(np.max, shares))
            times.append(time.perf_counter() - start)
    return size / float(np.median(times))


def _token_ms(folder: Path, tokens: Any, context: int, rounds: int) -> float:
    """What each of the last tokens adds to a call that ends at `context` tokens."""
    q, prompt = octet.load(folder), tokens[:, : context - _NEW]
    loaded = {
        str(length): [lambda x, n=length: q.generate(_inputs(x, n), stop_token_ids=None)]
        for length in (context - _NEW + 1, context)
    }
    short, long = in_turns(loaded, prompt, rounds).values()
    return (long - short) / (_NEW - 1)


def _report(name: str, figures: dict[str, Any], args: argparse.Namespace) -> None:
    folder, tokens = args.cache / name, np.array([figures["tokens"]], np.int32)
    ms = {}
    if not args.no_timing:
        loaded = {form: [_ours(folder / form, _PROMPT + _NEW)] for form in ("8-bit", "4-bit")}
        loaded["CTranslate2, int8"] = [_ctranslate2(name, folder / "ctranslate2")]
        ms = in_turns(loaded, tokens[:, :_PROMPT], args.rounds)
        for kind in _GGUF_TYPES if args.llama_cpp else ():
            ms[f"llama.cpp, {kind}"] = llama_cpp.milliseconds(
                _MODELS[name], kind, folder, _PROMPT, _NEW
            )
    lines = []
    for form in dict.fromkeys(["float", *_FORMS, *ms]):
        row, rate = figures.get(form, {}), 1000 * _NEW / ms[form] if form in ms else None
        size = row.get("bytes")
        lines.append(
            [
                form,
                cell(rate, ".0f"),
                cell(rate * size / _bandwidth(size) if rate and size else None, ".0%"),
                cell(row.get("perplexity"), ".2f"),
                cell(size, ".1%", 4 * figures["parameters"]),
                cell(row.get("s"), ".0f"),
            ]
        )
    print_table([name, "Tokens/s", "Of bandwidth", "Perplexity", "Folder", "Conversion, s"], lines)
    if args.contexts:
        longest = 1024 if name == "distilgpt2" else _CONTEXTS[-1]
        contexts = [context for context in _CONTEXTS if context <= longest]
        times = [_token_ms(folder / "8-bit", tokens, n, args.rounds) for n in contexts]
        print_table(["Tokens", *map(str, contexts)], [["ms", *(cell(t, ".1f") for t in times)]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=_MODELS, default=list(_MODELS))
    add("--cache", type=Path, default=Path("build/generation"), help="default: %(default)s")
    add("--llama-cpp", action="store_true", help="also run llama-bench, from the PATH")
    add("--contexts", action="store_true", help="also time a token at several lengths")
    add("--no-timing", action="store_true")
    add("--rounds", type=int, default=5)
    args = parser.parse_args()
    warnings.simplefilter("always", octet.QuantizationWarning)
    for name in args.models:
        (args.cache / name).mkdir(parents=True, exist_ok=True)
        _report(name, _convert(name, args.cache / name), args)


if __name__ == "__main__":
    main()
