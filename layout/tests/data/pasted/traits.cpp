/* The layouts of a made-up kernel, written as headers of such kernels are. */
#pragma once
#include <cute/tensor.hpp>

#define DEMO_ARCH 900
#define DEMO_VECTOR_BYTES (DEMO_ARCH >= 800 ? 16 : 8)

namespace demo {

using namespace cute;

template <typename Input = cutlass::half_t>
struct Common {
    using Element = Input;
    static constexpr int kVector = DEMO_VECTOR_BYTES / sizeof(Element);
#if defined(DEMO_ARCH) && DEMO_ARCH >= 800
    using Load = SM80_CP_ASYNC_CACHEGLOBAL<cute::uint128_t>;
#else
    using Load = DefaultCopy;
#endif
};

template <int kRows, int kDepth, class Input = half_t, typename Parent = Common<Input> >
struct Tiles : public Parent {
    using typename Parent::Element;
    static_assert(kDepth % 32 == 0, "a row has whole halves of a line; {see above}");
    static constexpr int kLine = kDepth % 64 == 0 ? 64
                                                  : 32;
    static constexpr bool kIsWide = kLine > 32;

    using Atom = decltype(composition(Swizzle<kIsWide ? 3 : 2, 3, 3>{},  // 16-byte chunks
                                      Layout<Shape<_8, Int<kLine>>, Stride<Int<kLine>, _1>>{}));
    using Tile = decltype(tile_to_shape(Atom{}, Shape<Int<kRows>, Int<kDepth>>{}));
    using Flipped = decltype(composition(Tile{}, make_layout(Shape<Int<kDepth>, Int<kRows>>{}, GenRowMajor{})));
    using Unswizzled = decltype(get_nonswizzle_portion(Flipped{}));
    using Threads = Layout<Shape<Int<128 / (kLine / Parent::kVector)>, Int<kLine / Parent::kVector>>,
                           Stride<Int<kLine / Parent::kVector>, _1>>;
    using Copy = decltype(make_tiled_copy(Copy_Atom<Copy_Traits<typename Parent::Load>, Element>{}, Threads{},
                                          Layout<Shape<_1, Int<Parent::kVector>>>{}));
    static constexpr size_t kBytes = cosize_v<Tile> * sizeof(Element);
};

template <class Element, class TileShape, bool kFromRegisters>
struct Hopper {
    static constexpr auto kMajor = sizeof(Element) == 2 ? GMMA::Major::MN : GMMA::Major::K;
    using Operation = std::conditional_t<
        kFromRegisters,
        decltype(GMMA::rs_op_selector<Element, Element, float, TileShape, GMMA::Major::K, kMajor>()),
        decltype(GMMA::ss_op_selector<Element, Element, float, TileShape, GMMA::Major::K, kMajor>())>;
    using Mma = decltype(cute::make_tiled_mma(Operation{}, Layout<Shape<Int<get<0>(TileShape{}) / 64>, _1, _1>>{}));
    using Stages = decltype(tile_to_shape(GMMA::Layout_SW64_Atom<Element, kMajor>{},
                                          append(select<1, 2>(TileShape{}), _3{}), Step<_2, _1, _3>{}));
};

// The accumulators as (rows, columns).
template <typename Accumulators>
CUTE_HOST_DEVICE constexpr auto by_rows(Accumulators const& layout) {
    if constexpr (decltype(rank<0>(layout))::value == 3) {
        return make_layout(make_layout(get<0, 1>(layout), get<1>(layout)),
                           make_layout(get<0, 0>(layout), get<0, 2>(layout), get<2>(layout)));
    } else {
        return make_layout(make_layout(get<0, 1>(layout), get<1>(layout)), make_layout(get<0, 0>(layout), get<2>(layout)));
    }
}

}  // namespace demo

using Narrow = demo::Tiles<64, 96>;
using Wide = demo::Tiles<32, 128, cutlass::bfloat16_t>;
using Half = demo::Hopper<cute::half_t, cute::Shape<cute::_128, cute::_192, cute::_64>, true>;
using Eighth = demo::Hopper<cutlass::float_e4m3_t, cute::Shape<cute::_64, cute::Int<160>, cute::_128>, false>;

// check: Narrow::Tile{} -> Sw<2,3,3> o 0 o ((8,8),(32,3)):((32,256),(1,2048))
// check: Wide::Flipped{} -> Sw<3,3,3> o 0 o ((64,2),32):((1,2048),64)
// check: Wide::Unswizzled{} -> ((64,2),32):((1,2048),64)
// check: Narrow::Copy::TiledLayout_TV{} -> ((4,32),8):((256,1),32)
// check: Wide::Copy::Tiler_MN{} -> (16,64)
// check: int(Wide::kBytes) -> 8192
// check: tile_shape(Half::Mma{}) -> (128,192,16)
// check: Half::Mma::AtomLayoutA_TV{} -> ((4,8,4),(2,2,2)):((128,1,16),(64,8,512))
// check: Half::Stages{} -> Sw<2,4,3> o smem_ptr[16b](unset) o ((32,6),(8,8),(1,3)):((1,2048),(32,256),(0,12288))
// check: tile_shape(Eighth::Mma{}) -> (64,32,32)
// check: Eighth::Stages{} -> Sw<2,4,3> o smem_ptr[8b](unset) o ((8,20),(64,2),(1,3)):((64,1024),(1,512),(0,20480))
// check: demo::by_rows(partition_fragment_C(Half::Mma{}, Shape<_128, _192>{}).layout()) -> ((2,1),(2,24,1)):((2,0),(1,4,0))
// check: demo::by_rows(make_layout(Shape<Shape<_2, _2>, _4, _8>{})) -> ((2,4),(2,8)):((2,4),(1,16))
