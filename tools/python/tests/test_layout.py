"""`lanescope.layout`: the algebra, pasted source, descriptors and Triton's layouts."""

import pickle

import pytest

import lanescope
from lanescope import layout


def test_a_value_from_pasted_source_can_be_passed_on():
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


def test_a_descriptor_is_compared_with_a_map():
    tile = layout.tile_to_shape(layout.Layout("GMMA::Layout_K_SW64_Atom<half_t>{}"), (64, 32))
    assert tile.shape == ((8, 8), (32, 1))
    assert str(layout.descriptor(tile)).startswith("0x8000002000010000: ")
    assert layout.agree(layout.tensor_map("f16", dims=(256, 256), box=(32, 64), swizzle=64), 0x8000002000010000)
    verdict = layout.agree(
        layout.tensor_map("f16", dims=(256, 256), box=(64, 64), swizzle=128), layout.descriptor(tile)
    )
    assert not verdict and "swizzle is 128B" in str(verdict)


def test_a_layout_of_triton_is_compared_with_one_of_cute():
    shared = layout.evaluate("""
        #shared = #ttg.swizzled_shared<{vec = 8, perPhase = 1, maxPhase = 8, order = [1, 0]}>
        !ttg.memdesc<8x64xf16, #shared, #smem>
    """)
    plain = layout.Layout((8, 64), (64, 1))
    assert layout.to_cute(shared) == layout.composition(layout.Swizzle(3, 3, 3), plain)
    assert not layout.equivalent(shared, plain)


def test_the_limit_on_leaves_can_be_raised(monkeypatch):
    with pytest.raises(lanescope.Error, match="--max-leaves"):
        layout.Layout((1,) * 2000)
    monkeypatch.setattr(layout, "max_leaves", 2000)
    assert layout.size(layout.Layout((1,) * 2000)) == 1


def test_layouts():
    tile = layout.Layout((8, 64), (64, 1))
    assert (tile(1, 2), tile.shape, tile.stride, layout.size(tile)) == (66, (8, 64), (64, 1), 512)
    assert layout.composition(layout.Swizzle(3, 3, 3), tile)(1, 0) == 72
    assert tile(None, 3) == layout.Layout((8,), (64,)) == pickle.loads(pickle.dumps(layout.Layout("(_8):(_64)")))
    assert layout.zipped_divide(tile, (4, layout.Layout(8, 2))).shape == ((4, 8), (2, (2, 4)))
    mma = layout.make_tiled_mma("SM80_16x8x16_F32F16F16F32_TN", layout.Layout((2, 2, 1)))
    assert layout.size(mma) == 128 and mma._repr_svg_().startswith("<svg")
    with pytest.warns(UserWarning):
        layout.evaluate("composition((4,4):(1,10), 4:3)")
    with pytest.raises(lanescope.Error, match="`combine` is unknown"):
        layout.combine(tile, tile)
