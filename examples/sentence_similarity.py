"""Rank sentences by their similarity to a query, with a transformer compiled for this machine.

    python examples/sentence_similarity.py ["query" ["sentence" ...]]

The first run downloads the model (90 MB) from Hugging Face.
"""

import argparse
import time

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from tokenizers import Encoding, Tokenizer

import tvm
from tvm import relay
from tvm.contrib import graph_executor

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUERY = "How can I make my neural network run faster?"
SENTENCES = [
    "The bakery on the corner sells out of croissants by nine.",
    "Compiling a deep learning model to native code speeds up inference.",
    "She runs faster than anyone else on the team.",
    "Quantization shrinks a model's weights at a small cost in accuracy.",
    "It rained.",
]


def compile_encoder(path: str) -> graph_executor.GraphModule:
    """No shapes are given, so this one build takes sentences of any length."""
    mod, params = relay.frontend.from_onnx(onnx.load(path))
    with tvm.transform.PassContext(opt_level=3):
        lib = relay.build(mod, "llvm", params=params)
    return graph_executor.GraphModule(lib["default"](tvm.cpu()))


def embed(encoder: graph_executor.GraphModule, tokens: Encoding) -> np.ndarray:
    """The mean of the token vectors, scaled to length 1."""
    encoder.run(
        input_ids=[tokens.ids],
        attention_mask=[tokens.attention_mask],
        token_type_ids=[tokens.type_ids],
    )
    vector = encoder.get_output(0).numpy()[0].mean(axis=0)
    return vector / np.linalg.norm(vector)


def main() -> None:
    parser = argparse.ArgumentParser(description="Rank sentences by similarity to a query.")
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    args = parser.parse_args()

    path = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.no_padding()

    start = time.perf_counter()
    encoder = compile_encoder(path)
    print(f"Compiled {REPOSITORY} in {time.perf_counter() - start:.1f} s\n")

    query, rows = embed(encoder, tokenizer.encode(args.query)), []
    for sentence in args.sentences:
        tokens = tokenizer.encode(sentence)
        similarity = float(query @ embed(encoder, tokens))
        seconds = encoder.benchmark(tvm.cpu()).median
        rows.append((similarity, len(tokens), seconds, sentence))
    print(f"Query: {args.query}\n\nsimilarity  tokens      ms  sentence")
    for similarity, length, seconds, sentence in sorted(rows, reverse=True):
        print(f"{similarity:10.3f}  {length:6}  {seconds * 1e3:6.2f}  {sentence}")


if __name__ == "__main__":
    main()
