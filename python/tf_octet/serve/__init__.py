"""TensorFlow Serving's protocols, for `tf-octet serve`. Nothing here is public.

A request fails with one of `tf.errors`, whose code becomes its status.
"""
