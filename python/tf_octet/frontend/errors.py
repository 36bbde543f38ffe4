"""Other libraries' errors, cut to a size that fits in a message of ours."""

import re

_MOST_CHARACTERS = 360


def brief(error: BaseException) -> str:
    """TensorFlow and Keras put the cause at the start or at the end of a long text."""
    plain = re.sub(r"\x1b\[\d+m", "", str(getattr(error, "message", None) or error))  # No colours.
    text = " ".join(plain.split()) or type(error).__name__
    half = _MOST_CHARACTERS // 2
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:half]} ... {text[-half:]}"
