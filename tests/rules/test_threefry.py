import numpy as np

from devicerules.core.tracer import read, wrap
from devicerules.rules.threefry import threefry
from support import host, moved

# Random123's known answers for threefry2x32 with 20 rounds: a counter, a key and the result.
KNOWN_ANSWERS = np.array(
    [
        [0x00000000, 0x00000000, 0x00000000, 0x00000000, 0x6B200159, 0x99BA4EFE],
        [0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0x1CB996FC, 0xBB002BE7],
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xC4923A9C, 0x483DF7A0],
    ],
    np.uint32,
).T


def test_the_published_answers(device, mode):
    def enciphered(*words):
        c0, c1, k0, k1 = map(read, words)
        return list(map(wrap, threefry((k0, k1), (c0, c1))))

    found = host(mode(enciphered)(*moved(list(KNOWN_ANSWERS[:4]), device)))
    np.testing.assert_array_equal(np.stack(found), KNOWN_ANSWERS[4:], strict=True)
