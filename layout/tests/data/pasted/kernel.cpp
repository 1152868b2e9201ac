// The body of a made-up kernel, after the values that only a run would have.
const int lane_in_block = 37, block_row = 1, block_column = 2;
int rows = 300, columns = 512, depth = 256;
half_t const* left = nullptr;
float* result = nullptr;

auto problem = make_shape(rows, columns, depth);
auto [m, n, k] = problem;
auto tiler = Shape<_64, _32, _32>{};
auto place = make_coord(block_row, block_column, _);

Tensor whole_left = make_tensor(make_gmem_ptr(left), select<0, 2>(problem), make_stride(k, _1{}));
Tensor whole_result = make_tensor(make_gmem_ptr(result), make_shape(m, n), LayoutRight{});
Tensor left_tiles = local_tile(whole_left, tiler, place, Step<_1, X, _1>{});
Tensor result_tile = local_tile(whole_result, tiler, place, Step<_1, _1, X>{});
Tensor positions = local_tile(make_identity_tensor(shape(whole_result)), take<0, 2>(tiler), make_coord(4, 0));

auto grid = make_layout(Shape<_16, _8>{}, GenRowMajor{});
Tensor by_row = local_partition(left_tiles(_, _, 1), grid, lane_in_block, Step<_1, X>{});

TiledMMA scalar = make_tiled_mma(UniversalFMA<float, half_t, half_t>{}, grid);
TiledMMA mma = make_tiled_mma(SM80_16x8x16_F32F16F16F32_TN{},
                              Layout<Shape<_2, _2>>{},
                              Tile<_32, Underscore, _16>{});
auto mine = mma.get_thread_slice(lane_in_block);
Tensor sums = mine.partition_fragment_C(result_tile);
for (int i = 0; i < size(sums); ++i) {
    sums(i) = 0.f;
}

auto staging = tile_to_shape(composition(Swizzle<2, 3, 3>{}, Layout<Shape<_8, _32>, Stride<_32, _1>>{}),
                             make_shape(size<0>(tiler), size<2>(tiler)));
Tensor staged = make_tensor(make_smem_ptr(reinterpret_cast<half_t*>(result)), staging);
Tensor operand = mine.partition_fragment_A(staged);
Copy_Atom<SM75_U32x4_LDSM_N, half_t> load;
ThrCopy loader = make_tiled_copy_A(load, mma).get_slice(lane_in_block);
Tensor words = recast<uint32_t>(operand);
auto pairs = [&](auto const& tensor) { return logical_divide(tensor.layout(), Shape<_2>{}); };

// check: left_tiles -> gmem_ptr[16b](0x8000) o (64,32,8):(256,1,32)
// check: result_tile -> gmem_ptr[32b](0x20100) o (64,32):(512,1)
// check: by_row -> gmem_ptr[16b](0x8840) o (4,32):(4096,1)
// check: mine.partition_C(positions) -> ArithTuple(273,2) o ((2,2),2,2):((1@1,8@0),32@0,16@1)
// check: mine.partition_C(positions)(3, 1, 1) -> (313,19)
// check: scalar.get_slice(lane_in_block).partition_C(result_tile) -> gmem_ptr[32b](0x22114) o (1,4,4):(0,8192,8)
// check: sums.layout() -> ((2,2),2,2):((1,2),4,8)
// check: loader.partition_S(staged) -> smem_ptr[16b](0x560) o ((8,1),2,2):((1,0),1024,-16)
// check: loader.retile_D(operand).layout() -> ((8,1),2,2):((1,0),8,16)
// check: words.layout() -> ((1,2,2),2,2):((1,1,2),4,8)
// check: pairs(sums) -> ((2,2),2,2):((1,2),4,8)
// check: make_tensor_like(by_row).layout() -> (4,32):(32,1)
// check: domain_offset(make_coord(2, 3), result_tile) -> gmem_ptr[32b](0x2110c) o (64,32):(512,1)
// check: ceil_div(problem, tiler) -> (5,16,8)
// check: group<0, 2>(prepend(replace<1>(tiler, _2{}), _5{})) -> ((5,64),2,32)
// check: make_layout(Shape<_4, _2>{}, make_stride(E<1>{}, _4{} * E<0>{}))(3, 1) -> (4,3)
