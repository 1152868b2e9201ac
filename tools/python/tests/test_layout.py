"""Pasted source, descriptors and Triton's layouts in `lanescope.layout`."""

import pickle

import pytest

import lanescope
from lanescope import layout


def test_a_value_from_pasted_source_can_be_passed_on() -> None:
    mma = layout.evaluate("""
        constexpr int kWarps = 4;  // along M
        using Mma = TiledMMA<MMA_Atom<SM80_16x8x16_F32F16F16F32_TN>, Layout<Shape<Int<kWarps>, _1, _1>>>;
    """)
    atom = layout.evaluate("""
        op = warp.LdMatrix8x8x16bOp(transpose=False, num_matrices=8 // 2)  # for A
        cute.make_copy_atom(op, cutlass.Float16)
    """)
    copy = pickle.loads(pickle.dumps(layout.make_tiled_copy_A(atom, mma)))
    assert layout.tile_shape(copy) == (64, 16) and copy.svg().startswith("<svg")
    with pytest.raises(lanescope.Error, match="kWarps"):
        layout.evaluate("Layout<Int<kWarps>>{}")


def test_a_descriptor_is_compared_with_a_map() -> None:
    tile = layout.tile_to_shape(layout.Layout("GMMA::Layout_K_SW64_Atom<half_t>{}"), (64, 32))
    assert tile.shape == ((8, 8), (32, 1))
    assert str(layout.descriptor(tile)).startswith("0x8000002000010000: ")
    assert layout.agree(layout.tensor_map("f16", dims=(256, 256), box=(32, 64), swizzle=64), 0x8000002000010000)
    verdict = layout.agree(
        layout.tensor_map("f16", dims=(256, 256), box=(64, 64), swizzle=128), layout.descriptor(tile)
    )
    assert not verdict and "swizzle is 128B" in str(verdict)


def test_a_layout_of_triton_is_compared_with_one_of_cute() -> None:
    shared = layout.evaluate("""
        #shared = #ttg.swizzled_shared<{vec = 8, perPhase = 1, maxPhase = 8, order = [1, 0]}>
        !ttg.memdesc<8x64xf16, #shared, #smem>
    """)
    plain = layout.Layout((8, 64), (64, 1))
    assert layout.to_cute(shared) == layout.composition(layout.Swizzle(3, 3, 3), plain)
    assert not layout.equivalent(shared, plain)
