"""Times llama.cpp with its own `llama-bench`, which reads random tokens and samples none.

Only a model's shapes matter to it, so the file has those of the real model and seeded weights.
"""

import json
import statistics
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.runtimes import cores


def _shapes(config: Any, hidden: int) -> dict[str, tuple[int, ...]]:
    width = config.hidden_size
    block = {"attn_norm": (width,), "attn_output": (width, width), "ffn_norm": (width,)}
    block |= {"ffn_up": (hidden, width), "ffn_down": (width, hidden)}
    tables = {"token_embd": (config.vocab_size, width)}
    if config.model_type == "gpt2":
        block["attn_qkv"] = (3 * width, width)
        tables["position_embd"] = (config.max_position_embeddings, width)
    else:
        keys = (config.head_dim * config.num_key_value_heads, width)
        block |= {"attn_q": (width, width), "attn_k": keys, "attn_v": keys}
        block["ffn_gate"] = block["ffn_up"]
    layers = {
        f"blk.{i}.{name}": block[name] for i in range(config.num_hidden_layers) for name in block
    }
    layers["output_norm"] = (width,)
    biases = {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    weights = {f"{name}.weight": shape for name, shape in (tables | layers).items()}
    return weights | biases if config.model_type == "gpt2" else weights


def _write(repository: str, file: Path) -> None:
    import gguf
    import transformers

    config = transformers.AutoConfig.from_pretrained(repository)
    hidden = getattr(config, "intermediate_size", 4 * config.hidden_size)
    writer = gguf.GGUFWriter(file, config.model_type)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(hidden)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(getattr(config, "num_key_value_heads", config.num_attention_heads))
    writer.add_layer_norm_eps(1e-5)
    writer.add_layer_norm_rms_eps(1e-5)
    random = np.random.default_rng(0)
    for name, shape in _shapes(config, hidden).items():
        writer.add_tensor(name, 0.02 * random.standard_normal(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def milliseconds(repository: str, kind: str, folder: Path, prompt: int, new: int) -> float:
    """For a prompt and so many new tokens, with weights of a kind such as `Q8_0`."""
    source, file = folder / "float.gguf", folder / f"{kind}.gguf"
    if not source.exists():
        _write(repository, source)
    if not file.exists():
        subprocess.run(["llama-quantize", source, file, kind], check=True, capture_output=True)
    options = f"-p 0 -n 0 -pg {prompt},{new} -t {cores()} -r 5 -o json".split()
    run = subprocess.run(["llama-bench", "-m", file, *options], check=True, capture_output=True)
    return float(statistics.median(json.loads(run.stdout)[0]["samples_ns"]) / 1e6)
