"""The errors that the server itself raises."""

import tensorflow as tf

_MOST_CHARACTERS = 2000  # gRPC sends the message in a header, which clients limit.


def invalid(message: str) -> Exception:
    return error(tf.errors.InvalidArgumentError, message)


def not_found(message: str) -> Exception:
    return error(tf.errors.NotFoundError, message)


def error(kind: type, message: str) -> Exception:
    result: Exception = kind(None, None, message)
    return result


def status_of(failure: BaseException) -> tuple[int, str]:
    """A code of `tf.errors`, and a message without the server's own stack."""
    if isinstance(failure, tf.errors.OpError):
        code, text = failure.error_code, failure.message.partition("Original stack trace")[0]
        if text.startswith("Graph execution error"):
            text = text.rpartition("\nNode: ")[2]
    elif isinstance(failure, MemoryError):
        code, text = tf.errors.RESOURCE_EXHAUSTED, "The server is out of memory."
    else:
        code, text = tf.errors.INTERNAL, f"{type(failure).__name__}: {failure}"
    return code, text.strip().encode("ascii", "backslashreplace")[:_MOST_CHARACTERS].decode()
