"""Encrypts the secrets that pass through storage, for a key that is only in the memory of one job.

A worker has only the standard library, hence Diffie-Hellman and a SHAKE key stream. This guards against those who
read the storage or its backups. Whoever can write to it can have the runner run anything.
"""

from __future__ import annotations

import hashlib
import secrets

# Group 14 of RFC 3526, whose generator is 2.
_PRIME = int(
    "FFFFFFFFFFFFFFFFC90FDAA22168C234C4C6628B80DC1CD129024E088A67CC74020BBEA63B139B22514A08798E3404DDEF9519B3"
    "CD3A431B302B0A6DF25F14374FE1356D6D51C245E485B576625E7EC6F44C42E9A637ED6B0BFF5CB6F406B7EDEE386BFB5A899FA5"
    "AE9F24117C4B1FE649286651ECE45B3DC2007CB8A163BF0598DA48361C55D39A69163FA8FD24CF5F83655D23DCA3AD961C62F356"
    "208552BB9ED529077096966D670C354E4ABC9804F1746C08CA18217C32905E462E36CE3BE39E772C180E86039B2783A2EC07A28F"
    "B5C55DF06F4C52C9DE2BCBF6955817183995497CEA956AE515D2261898FA051015728E5A8AACAA68FFFFFFFFFFFFFFFF",
    16,
)


class KeyPair:
    def __init__(self) -> None:
        self._private = secrets.randbits(320)
        self.public = format(pow(2, self._private, _PRIME), "x")

    def open(self, sealed: str) -> bytes:
        sender, _, data = sealed.partition(":")
        return self.mask(sender, bytes.fromhex(data))

    def mask(self, other: str, data: bytes) -> bytes:
        shared = pow(int(other, 16), self._private, _PRIME).to_bytes(256, "big")
        return bytes(a ^ b for a, b in zip(data, hashlib.shake_256(shared).digest(len(data))))


def seal(public: str, data: bytes) -> str:
    once = KeyPair()
    return f"{once.public}:{once.mask(public, data).hex()}"
