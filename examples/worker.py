"""Scores files of samples with an int8 model, as one worker of the cluster in TF_CONFIG."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tf_octet as octet

BATCH = 16


def read_shard(files: list[Path], context: tf.distribute.InputContext) -> tf.data.Dataset:
    """This worker's files, as batches of samples with their places in the whole data set."""
    arrays = [np.load(file, mmap_mode="r") for file in files]
    starts = np.cumsum([0, *map(len, arrays)])

    def batches() -> Iterator[tuple[Any, Any]]:
        for i in range(context.input_pipeline_id, len(files), context.num_input_pipelines):
            for first in range(0, len(arrays[i]), BATCH):
                x = arrays[i][first : first + BATCH]
                yield starts[i] + first + np.arange(len(x)), x

    samples = tf.TensorSpec([None, *arrays[0].shape[1:]], arrays[0].dtype)
    specs = tf.TensorSpec([None], tf.int64), samples
    return tf.data.Dataset.from_generator(batches, output_signature=specs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a saved int8 model with one input and one output")
    parser.add_argument("files", type=Path, nargs="+", help=".npy files, shared out in turn")
    parser.add_argument("-o", "--output", required=True, help="the .npy file that worker 0 writes")
    args = parser.parse_args()

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        q = octet.load(args.model)
    shards = strategy.distribute_datasets_from_function(lambda c: read_shard(args.files, c))

    # One trace serves all batch sizes. A worker that traced again would gather alone, and hang.
    @tf.function(input_signature=shards.element_spec)
    def score(places: Any, x: Any) -> Any:
        return [strategy.gather(part, axis=0) for part in (places, strategy.run(q, (x,)))]

    # A worker whose files have run out gets empty batches until the others finish.
    results = [score(*batch) for batch in shards]
    if strategy.cluster_resolver.task_id == 0:
        places, scores = map(np.concatenate, zip(*results, strict=True))
        np.save(args.output, scores[np.argsort(places)])


if __name__ == "__main__":
    main()
