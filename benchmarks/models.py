"""The float models. A photo model takes preprocessed NHWC photos and returns 1000 logits."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks.photos import Floats, Preprocessing
from benchmarks.texts import Tokenizing

_FITTING_PHOTOS = 16
# ConvNeXt starts at 1e-6, which would hide every block's error behind its shortcut.
_LAYER_SCALE = 0.2

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_VIT = "google/vit-base-patch16-224"


@dataclass(frozen=True)
class Model:
    build: Callable[[Any], Any]  # From calibration inputs to a Keras model.
    preprocessing: Preprocessing | Tokenizing
    trained: bool
    classifies: bool = True  # Otherwise it returns an embedding.


def _timm(preset: str, photos: Floats) -> Any:
    import keras
    import keras_hub

    classifier = keras_hub.models.ImageClassifier.from_preset(
        f"hf://timm/{preset}", preprocessor=None
    )
    image = keras.Input(photos.shape[1:], name="image")
    return keras.Model(image, classifier(image))


def _efficientnet_lite0(photos: Floats) -> Any:
    from benchmarks import efficientnet_lite

    return efficientnet_lite.build()


def _minilm(tokens: Any) -> Any:
    import keras_hub

    backbone = keras_hub.models.Backbone.from_preset(f"hf://{_MINILM}")
    return keras_hub.models.BertTextEmbedder(backbone, pooling_mode="mean", compile=False)


def _distilbert(tokens: Any) -> Any:
    import keras_hub
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    backbone = keras_hub.models.Backbone.from_preset(f"hf://{_DISTILBERT}")
    model = keras_hub.models.DistilBertTextClassifier(backbone, num_classes=2, compile=False)
    # keras-hub loads no text classifier's head from Hugging Face.
    weights = load_file(hf_hub_download(_DISTILBERT, "model.safetensors"))
    for name, layer in {
        "pre_classifier": model.pooled_dense,
        "classifier": model.output_dense,
    }.items():
        layer.set_weights([weights[f"{name}.weight"].T, weights[f"{name}.bias"]])
    return model


def _vit(photos: Floats) -> Any:
    import keras_hub

    return keras_hub.models.ImageClassifier.from_preset(
        f"hf://{_VIT}", preprocessor=None, compile=False
    )


def _application(name: str, photos: Floats) -> Any:
    """Seeded weights, with batch-norm statistics fitted so that every layer carries signal."""
    import keras

    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(
        weights=None, input_shape=photos.shape[1:], classifier_activation=None
    )
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
        elif isinstance(layer, keras.layers.Dropout):
            layer.rate = 0.0
        elif type(layer).__name__ == "LayerScale":
            layer.gamma.assign(keras.ops.full(layer.gamma.shape, _LAYER_SCALE))
    model(photos[:: max(1, len(photos) // _FITTING_PHOTOS)], training=True)
    return model


def _seeded(name: str, preprocessing: Preprocessing) -> Model:
    return Model(partial(_application, name), preprocessing, trained=False)


_IMAGENET = Preprocessing()
_CENTRED = Preprocessing(std=(1.0,))
_RAW = Preprocessing(mean=(0.0,), std=(1.0,))
_UNIT = Preprocessing(mean=(127.5,), std=(127.5,))
_UNIT_299 = Preprocessing(size=299, mean=(127.5,), std=(127.5,))

TRAINED = {
    "resnet18": Model(partial(_timm, "resnet18.a1_in1k"), _IMAGENET, trained=True),
    "resnet50": Model(partial(_timm, "resnet50.a1_in1k"), _IMAGENET, trained=True),
    "efficientnet_lite0": Model(_efficientnet_lite0, _UNIT, trained=True),
    "efficientnet_b0_timm": Model(
        partial(_timm, "efficientnet_b0.ra_in1k"), _IMAGENET, trained=True
    ),
}

# One member of each family in keras.applications.
APPLICATIONS = {
    "vgg16": _seeded("VGG16", _CENTRED),
    "resnet50_v1": _seeded("ResNet50", _CENTRED),
    "resnet50_v2": _seeded("ResNet50V2", _UNIT),
    "inception_v3": _seeded("InceptionV3", _UNIT_299),
    "xception": _seeded("Xception", _UNIT_299),
    "densenet121": _seeded("DenseNet121", _IMAGENET),
    "mobilenet": _seeded("MobileNet", _UNIT),
    "mobilenet_v2": _seeded("MobileNetV2", _UNIT),
    "mobilenet_v3_large": _seeded("MobileNetV3Large", _RAW),
    "nasnet_mobile": _seeded("NASNetMobile", _UNIT),
    "efficientnet_b0": _seeded("EfficientNetB0", _RAW),
    "efficientnet_v2_b0": _seeded("EfficientNetV2B0", _RAW),
    "convnext_tiny": _seeded("ConvNeXtTiny", _RAW),
}

TRANSFORMERS = {
    "minilm": Model(_minilm, Tokenizing(_MINILM), trained=True, classifies=False),
    "distilbert": Model(_distilbert, Tokenizing(_DISTILBERT), trained=True),
    "vit": Model(_vit, _UNIT, trained=True),
}

MODELS = TRAINED | APPLICATIONS | TRANSFORMERS
MAIN = ["resnet18", "resnet50", "mobilenet_v2"]
