from nestjit.support.lru_cache import LruCache


def test_the_least_recently_used_entry_is_evicted():
    cache, computed = LruCache(capacity=2), []
    for key in "abacab":
        assert cache.get_or_compute(key, lambda key=key: computed.append(key) or key.upper()) == key.upper()
    assert computed == list("abcb")
