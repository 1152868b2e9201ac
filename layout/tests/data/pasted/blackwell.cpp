// A made-up kernel body for a pair of blocks. The answers in the comments are CuTe's.
using Input = bfloat16_t;
constexpr int kPeer = 1;
int thread = 77;

auto mma = make_tiled_mma(
    SM100_MMA_F16BF16_2x1SM_SS<Input, Input, float, 128, 192, UMMA::Major::K, UMMA::Major::MN>{});
auto tile = Shape<_128, _192, _64>{};
auto cluster = tiled_divide(make_layout(Shape<_4, _2, _1>{}), make_tile(typename decltype(mma)::AtomThrID{}));
// check: cluster -> ((2),2,2,1):((1),2,4,0)

auto staged_b = UMMA::tile_to_mma_shape(UMMA::Layout_MN_SW64_Atom<Input>{},
                                        append(partition_shape_B(mma, select<1, 2>(tile)), _2{}), Step<_2, _1, _3>{});
Tensor shared_b = make_tensor(make_smem_ptr<Input>(nullptr), staged_b);
// check: shared_b -> Sw<2,4,3>_smem_ptr[16b](0x0) o (((32,3),16),1,4,(1,2)):(((1,2048),32),0,512,(0,6144))
// check: mma.make_fragment_B(shared_b) -> UMMA::DescriptorIterator o (1,1,4,(1,2)):(0,0,64,(0,768))

Tensor b = make_tensor(make_gmem_ptr<Input>(nullptr), make_shape(768, 512), make_stride(_1{}, 768));
auto load_b = make_tma_atom_B_sm100(SM100_TMA_2SM_LOAD_MULTICAST{}, b, staged_b(_, _, _, _0{}), tile, mma, cluster);
auto block = mma.get_slice(kPeer);
Tensor own_b = block.partition_B(local_tile(load_b.get_tma_tensor(shape(b)), tile, make_coord(0, 2, _), Step<X, _1, _1>{}));
auto [from_b, to_b] = tma_partition(load_b, 1, make_layout(size<1>(cluster)), group_modes<0, 3>(shared_b), group_modes<0, 3>(own_b));
// check: own_b -> ArithTuple(480,0) o ((96,16),1,4,8):((1@0,1@1),0,16@1,64@1)
// check: from_b -> ArithTuple(480,32) o (((32,64),3),8):(((1@0,1@1),32@0),64@1)
// check: layout(to_b) -> ((2048,3),(1,2)):((1,2048),(0,6144))

Tensor own_c = block.partition_C(make_identity_tensor(select<0, 1>(tile)));
Tensor sums = block.make_fragment_C(own_c);
sums.data() = 256;
// check: sums -> tmem_[32b](0x0000.0100) o ((64,(96,2)),1,1):((65536,(1,4194304)),0,0)
// check: recast<half_t>(sums) -> tmem_[16b](0x0000.0100) o ((64,(192,2)),1,1):((131072,(1,8388608)),0,0)
// check: recast<half_t>(sums)(make_coord(3, _), 0, 0) -> tmem_[16b](0x0003.0100) o ((192,2)):((1,8388608))

auto load = make_tmem_copy(SM100::TMEM::LOAD::SM100_TMEM_LOAD_16dp256b4x{}, sums);
auto mine = load.get_slice(thread);
// check: typename decltype(load)::Tiler_MN{} -> ((2,2,32,16):(32,6144,64,1),1:0,1:0)
// check: mine.partition_S(sums) -> tmem_[32b](0x0040.0100) o (((32,16),1),(2,3),1,1):(((1,65536),0),(1048576,32),0,0)
// check: mine.partition_D(own_c) -> ArithTuple(67,98) o (((2,2,4),1),(2,3),1,1):(((1@1,8@0,8@1),0),(16@0,32@1),0,0)

auto store = make_tiled_copy_D(Copy_Atom<SM90_U32x4_STSM_N, half_t>{}, load);
// check: store.get_slice(thread).partition_D(own_c) -> ArithTuple(77,96) o ((8,2),(2,3),1,1):((1@1,16@1),(16@0,32@1),0,0)
// check: layout(store.get_slice(thread).retile_S(make_tensor<half_t>(shape(mine.partition_D(own_c))))) -> ((8,2),6,1,1):((1,8),16,0,0)

Tensor bytes = make_tensor(make_tmem_ptr<uint8_t>(64), make_layout(Shape<_128, _64>{}, make_stride(TMEM::DP<uint8_t>{}, _1{})));
// check: bytes(_, 7) -> tmem_[8b](0xc000.0041) o (128):(262144)
