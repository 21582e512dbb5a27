import numpy as np

from lapdata.splits.nearest import nearest_in_other_group


def test_few_questions_are_answered_exactly():
    random = np.random.default_rng(0)
    vectors = random.integers(-127, 128, (5000, 16), np.int8)
    groups, asked = random.integers(0, 3, 5000), np.arange(0, 5000, 50)
    units = vectors / np.linalg.norm(vectors.astype(float), axis=1, keepdims=True)
    similar = np.where(groups[asked, None] == groups, -2, units[asked] @ units.T)
    partners, cosines = nearest_in_other_group(vectors, groups, asked)
    assert (partners == similar.argmax(axis=1)).all()
    assert np.allclose(cosines, similar.max(axis=1), atol=1e-5)


def test_copies_are_found_among_many():
    random = np.random.default_rng(0)
    originals = random.normal(0, 30, (5000, 112))
    copies = originals + random.normal(0, 5, originals.shape)
    vectors = np.vstack([originals, copies]).clip(-127, 127).astype(np.int8)
    partners, _ = nearest_in_other_group(vectors, np.arange(10_000) // 5000, np.arange(10_000))
    assert (partners == (np.arange(10_000) + 5000) % 10_000).all()


def test_one_group_has_no_partner():
    partners, _ = nearest_in_other_group(np.ones((3, 4), np.int8), np.zeros(3, int), np.arange(3))
    assert partners.tolist() == [-1] * 3
