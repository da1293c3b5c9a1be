"""Keeping private data, such as prompts, unreadable in a checkpoint that leaves the machine.

Level buffers and stored comparisons hold copies of prompts. They are encrypted with a key that is
derived from the prompts themselves, which a run needs anyway in order to resume. The cipher is
SHAKE-256 as a key stream, with the HMAC of the plaintext as its nonce and its integrity check.
"""

import hashlib
import hmac

import numpy as np


def encrypt_array(key: bytes, array: np.ndarray) -> tuple[np.ndarray, str]:
    """The ciphertext, with the same shape and dtype, and its nonce."""
    nonce = _compute_nonce(key, array)
    return _apply_key_stream(key, nonce, array), nonce


def decrypt_array(key: bytes, array: np.ndarray, nonce: str) -> np.ndarray | None:
    """The plaintext, or None if `key` is not the one that encrypted `array`."""
    plaintext = _apply_key_stream(key, nonce, array)
    return plaintext if _compute_nonce(key, plaintext) == nonce else None


def _compute_nonce(key: bytes, array: np.ndarray) -> str:
    return hmac.new(key, array.tobytes(), "sha256").hexdigest()


def _apply_key_stream(key: bytes, nonce: str, array: np.ndarray) -> np.ndarray:
    stream = hashlib.shake_256(key + nonce.encode()).digest(array.nbytes)
    return array ^ np.frombuffer(stream, array.dtype).reshape(array.shape)
