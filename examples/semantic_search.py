"""Quantizes a sentence encoder, then searches a small help desk's answers by meaning."""

import argparse
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras_hub
import numpy as np

import tf_octet as octet

PRESET = "hf://sentence-transformers/all-MiniLM-L6-v2"
TOKENS = 32
SHOWN_ANSWERS = 2
ANSWERS = [
    "To reset your password, follow the link on the sign-in page.",
    "Refunds reach your card within five working days.",
    "Orders placed before noon leave the warehouse on the same day.",
    "We ship to most countries, but customs duties are paid by the buyer.",
    "The tracking number in your confirmation email shows where the parcel is.",
    "Shoes that do not fit can be exchanged for another size within thirty days.",
    "Wash wool by hand in cold water, and dry it flat.",
    "The tent sleeps three people and weighs two kilograms.",
    "All our jackets have taped seams and a waterproof membrane.",
    "The headlamp runs for forty hours on one charge.",
    "A broken zip or buckle is repaired free of charge for five years.",
    "Gift cards never expire, and work both online and in our shops.",
    "Students get ten percent off with a valid campus card.",
    "Our shops open at nine and close at six, except on Sundays.",
    "You can close your account and erase your data under Settings.",
    "Every newsletter ends with a link to unsubscribe.",
]
QUERIES = [
    "I can't log in",
    "When do I get my money back?",
    "My boots are too small",
    "Will this coat keep me dry in the rain?",
    "Stop sending me marketing mail",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", nargs="*", default=QUERIES, help="questions of your own")
    queries = parser.parse_args().queries
    tokenize = keras_hub.models.BertTextEmbedderPreprocessor.from_preset(
        PRESET, sequence_length=TOKENS
    )
    model = keras_hub.models.BertTextEmbedder(keras_hub.models.Backbone.from_preset(PRESET))
    answer_tokens, query_tokens = tokenize(ANSWERS), tokenize(queries)

    encoder = octet.quantize(model, answer_tokens, progress=True)

    # Embeddings have unit length, so a dot product is a cosine.
    answers, questions = encoder(answer_tokens).numpy(), encoder(query_tokens).numpy()
    for query, scores in zip(queries, questions @ answers.T, strict=True):
        print(f"\n{query}")
        for best in np.argsort(-scores)[:SHOWN_ANSWERS]:
            print(f"  {scores[best]:.2f}  {ANSWERS[best]}")
    cosines = np.sum(questions * model(query_tokens).numpy(), axis=-1)
    print(
        f"\n{encoder.report.int8_fraction:.0%} of the multiply-adds are in int8. The queries' "
        f"embeddings have a cosine of at least {cosines.min():.4f} to the float model's."
    )


if __name__ == "__main__":
    main()
