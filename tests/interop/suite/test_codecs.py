"""kbroker's message codecs agree with Kafka's Java classes on more than the committed vectors."""

import os
import random
import re

import pytest

from harness.process import INTEROP, run


@pytest.mark.slow
@pytest.mark.kbroker_only
def test_fresh_vectors_round_trip(tmp_path):
    seed = random.getrandbits(32)
    print(f"tests/interop/codecs/vectors {seed} 20")
    vectors = tmp_path / "vectors.txt"
    vectors.write_text(run([INTEROP / "codecs" / "vectors", str(seed), "20"]).stdout)

    cargo = ["cargo", "test", "--manifest-path", INTEROP / "../../Cargo.toml", "--lib", "protocol::vectors"]
    tested = run(cargo, env={**os.environ, "KBROKER_VECTORS": str(vectors)}, patience_s=1800)
    assert re.search(r"test result: ok\. [1-9]\d* passed", tested.stdout)
