"""Where an emitted module finds its constants."""

import numpy as np
import pytest

import nestjit


def build_constant_function(count, start=0):
    """Return a function whose result is a constant of `count` consecutive integers."""
    data, type_ = np.arange(start, start + count, dtype=np.int32).tobytes().hex(), f"tensor<{count}xi32>"
    return f'func.func @f() -> T {{ %w = arith.constant dense<"0x{data}"> : T  return %w : T }}'.replace("T", type_)


def load_main(compiled):
    namespace = {}
    exec(compiled.source, namespace)
    return namespace["main"]


def test_constants_of_a_text_are_written_into_the_module():
    assert load_main(nestjit.jit(build_constant_function(5000)))().tolist() == list(range(5000))


def test_large_constants_stay_in_their_file_which_may_be_edited_around_them(tmp_path):
    (path := tmp_path / "model.mlir").write_text(build_constant_function(5000))
    compiled = nestjit.jit(path)
    assert len(compiled.source) < 5000
    path.write_text("// moved down\n" + build_constant_function(5000))
    assert load_main(compiled)().tolist() == list(range(5000))
    path.write_text(build_constant_function(5000, start=1))
    with pytest.raises(nestjit.UnsupportedError, match=r"model\.mlir has changed"):
        load_main(compiled)()


def test_a_constant_too_large_to_embed_requires_constants_from():
    compiled = nestjit.jit(build_constant_function(300_000))
    main = load_main(compiled)
    with pytest.raises(nestjit.UnsupportedError, match=r"set main\.constants_from"):
        main()
    main.constants_from = compiled.ir
    assert main()[-1] == 299_999


def test_a_module_from_another_release_fails_before_it_imports_any_intrinsic():
    source = nestjit.jit(build_constant_function(4)).source.replace(f'"{nestjit.__version__}"', '"9.9.9"')
    with pytest.raises(nestjit.UnsupportedError, match=r"emitted by nestjit 9\.9\.9.*emit it again"):
        exec(source.replace("from nestjit.prelude import (", "from nestjit.prelude import (later_intrinsic, "), {})
