// Small kernels for the AMDGCN simulator's tests. They need no headers.
#define KERNEL extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, 256))) void
#define SHARED __attribute__((shared))
#define UNROLL _Pragma("unroll")
#define TID __builtin_amdgcn_workitem_id_x()
#define GID (__builtin_amdgcn_workgroup_id_x() * __builtin_amdgcn_workgroup_size_x() + TID)
#define ATOMIC(op, at, value) __hip_atomic_fetch_##op(at, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT)
#define SYNC() (__builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"), __builtin_amdgcn_s_barrier(), \
                __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup"))
#define VECTOR(type, count) type __attribute__((ext_vector_type(count)))
#define DEVICE __attribute__((device))
#if defined(__GFX9__)
#define RAW_BUFFER 0x00020000
#else
#define RAW_BUFFER 0x31004000
#endif
typedef unsigned u32;
typedef unsigned long long u64;

KERNEL ids(u32* out) {
  u32 x = GID, width = __builtin_amdgcn_grid_size_x(), height = __builtin_amdgcn_grid_size_y();
  u32 y = __builtin_amdgcn_workgroup_id_y() * __builtin_amdgcn_workgroup_size_y() + __builtin_amdgcn_workitem_id_y();
  u32 z = __builtin_amdgcn_workgroup_id_z() * __builtin_amdgcn_workgroup_size_z() + __builtin_amdgcn_workitem_id_z();
  out[(z * height + y) * width + x] = x | y << 8 | z << 16;
}

KERNEL collatz(const u32* in, u32* out, u32 n) {
  if (GID >= n) return;
  u32 steps = 0;
  for (u32 x = in[GID]; x != 1; steps++) {
    if (x & 1) x = 3 * x + 1;
    else do x >>= 1; while (!(x & 1));
  }
  out[GID] = steps;
}

KERNEL histogram(const u32* in, u32* bins, int* most, float* total, u32* tickets) {
  SHARED u32 local[16];
  if (TID < 16) local[TID] = 0;
  SYNC();
  u32 x = in[GID];
  ATOMIC(add, &local[x % 16], 1);
  ATOMIC(max, most + x % 2, (int)x - 500);
  ATOMIC(add, total + x % 2, (float)x);
  tickets[GID] = ATOMIC(add, bins + 16, 1);
  SYNC();
  if (TID < 16) ATOMIC(add, bins + TID, local[TID]);
}

KERNEL reverse(const float* in, float* out) {
  SHARED float row[256];
  row[TID] = in[GID];
  SYNC();
  out[GID] = row[255 - TID];
}

// Whole waves and single lanes leave before the others meet at barriers.
KERNEL leavers(u32* data) {
  SHARED u32 row[100];
  if (TID >= 100) return;
  for (u32 round = 0; round < 3; round++) {
    row[TID] = data[GID] + round;
    SYNC();
    data[GID] = row[99 - TID];
    SYNC();
  }
}

DEVICE u32 visits = 5;
DEVICE u64 zeroed[3];
DEVICE const u32 primes[] = {2, 3, 5, 7, 11, 13, 17, 19};
DEVICE const u32* cursor = primes + 2;
DEVICE __attribute__((weak, visibility("default"))) u32 elsewhere = 77;
KERNEL globals(u32* out) {
  out[TID] = ATOMIC(add, &visits, 1) + 1000 * primes[TID % 8];
  out[64 + TID] = ATOMIC(add, &zeroed[2], 2) + cursor[TID % 2] * elsewhere;
}

DEVICE __attribute__((noinline)) u32 triple(u32 x) { return x & 1 ? 3 * x : x; }
DEVICE __attribute__((noinline)) u32 twice(u32 x) { return triple(x) + triple(x + 1); }
KERNEL calls(u32* data) { data[GID] = data[GID] < 1u << 31 ? twice(data[GID]) : triple(GID); }

// One pointer that leads to LDS, scratch or global memory, by the lane.
KERNEL flat(u32* data, u32 one) {
  SHARED u32 shared[128];
  u32 own[4] = {1, 2, 3, 4};
  shared[TID] = 7;
  u32* at = TID % 3 == 0 ? shared + TID : TID % 3 == 1 ? own + (TID & 3) : data + TID;
  *at += one;
  data[128 + TID] = *at + own[3 * one] + shared[TID * one];
}

// Every width, through LDS and scratch, and at any alignment in global memory.
template <class T> DEVICE void relay(const char* in, char* out, u32 one) {
  SHARED T shared[64];
  T own[3], value;
  __builtin_memcpy(&value, in + 17 * TID, sizeof(T));
  shared[TID] = value;
  SYNC();
  for (u32 at = 0; at < 3 * one; at++) own[at] = shared[(TID + at * one) % 64];
  __builtin_memcpy(out + 17 * TID, own + TID % 3, sizeof(T));
}
struct __attribute__((aligned(4))) Three { u32 words[3]; };
KERNEL widths(const char* in, char* out, u32 one) {
  relay<char>(in, out, one);
  relay<short>(in, out + 1088, one);
  relay<u32>(in, out + 2 * 1088, one);
  relay<u64>(in, out + 3 * 1088, one);
  relay<Three>(in, out + 4 * 1088, one);
  relay<VECTOR(u32, 4)>(in, out + 5 * 1088, one);
}

typedef VECTOR(short, 2) Pair;
KERNEL halves(const short* in, const signed char* bytes, Pair* out, short* high) {
  SHARED short shared[128];
  shared[TID] = out[TID].y;
  high[TID] = out[TID].y;
  SYNC();
  out[TID] = Pair{in[TID], bytes[TID]} + Pair{shared[TID ^ 1], shared[TID ^ 64]};
}

// Sizes that are no multiple of a wave, so the descriptor masks some lanes and some dwords.
KERNEL buffers(u32* in, u32* out, u32* found) {
  auto source = __builtin_amdgcn_make_buffer_rsrc(in, 0, 4 * 50, RAW_BUFFER);
  auto target = __builtin_amdgcn_make_buffer_rsrc(out, 0, 4 * 90, RAW_BUFFER);
  auto words = __builtin_amdgcn_raw_buffer_load_b128(source, 16 * TID, 0, 0);
  __builtin_amdgcn_raw_buffer_store_b128(words + __builtin_amdgcn_raw_buffer_load_b8(source, TID, 0, 0), target, 16 * TID, 0, 0);
  found[TID] = __builtin_amdgcn_raw_ptr_buffer_atomic_add_i32(1, target, 4 * (89 + TID), 0, 0);
}

template <class T> DEVICE void update_all(T* cells, T x, T* found) {
  typedef __make_signed(T) Signed;
  found[0] = ATOMIC(add, cells, x), found[1] = ATOMIC(sub, cells + 1, x), found[2] = ATOMIC(and, cells + 2, x);
  found[3] = ATOMIC(or, cells + 3, x), found[4] = ATOMIC(xor, cells + 4, x), found[5] = ATOMIC(min, cells + 5, x);
  found[6] = ATOMIC(max, cells + 6, x), found[7] = ATOMIC(min, (Signed*)cells + 7, x);
  found[8] = ATOMIC(max, (Signed*)cells + 8, x), found[9] = __hip_atomic_exchange(cells + 9, x, 0, 4);
  T expected = x & 1 ? cells[10] : 0;
  __hip_atomic_compare_exchange_strong(cells + 10, &expected, x, 0, 0, 4);
  found[10] = expected;
}
// Each thread has its own cells, first in global memory and then copied to LDS.
template <class T> DEVICE void update_both(T* cells, const T* x, T* found) {
  SHARED T shared[64 * 11];
  cells += 22 * TID, found += 22 * TID;
  update_all(cells, x[TID], found);
  UNROLL for (int i = 0; i < 11; i++) shared[11 * TID + i] = cells[11 + i];
  update_all(shared + 11 * TID, x[TID], found + 11);
  UNROLL for (int i = 0; i < 11; i++) cells[11 + i] = shared[11 * TID + i];
}
KERNEL atomics32(u32* cells, const u32* x, u32* found) { update_both(cells, x, found); }
KERNEL atomics64(u64* cells, const u64* x, u64* found) { update_both(cells, x, found); }

template <class T> DEVICE void reduce(const T* x, T* out) {
  SHARED T shared[3];
  if (TID < 3) shared[TID] = out[TID];
  SYNC();
  ATOMIC(add, shared, x[TID]), ATOMIC(min, shared + 1, x[TID]), ATOMIC(max, shared + 2, x[TID]);
  ATOMIC(add, out + 3, x[TID]), ATOMIC(min, out + 4, x[TID]), ATOMIC(max, out + 5, x[TID]);
  SYNC();
  if (TID < 3) out[TID] = shared[TID];
}
KERNEL float_atomics(const float* x, float* out, const double* y, double* wide) { reduce(x, out), reduce(y, wide); }

// LLVM turns these into prefix sums over the active lanes, with DPP if it is asked to.
KERNEL scan(const u32* x, u32* total, u32* before) {
  if (x[TID] % 3) before[TID] = ATOMIC(add, total, x[TID]);
}

KERNEL shuffles(const u32* in, u32* out) {
  u32 x = in[TID], lane = __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0)), *row = out + 12 * TID;
  row[0] = __builtin_amdgcn_ds_bpermute(4 * (5 * lane + 3), x);
  row[1] = __builtin_amdgcn_ds_permute(4 * (lane ^ 9), x);
  row[2] = __builtin_amdgcn_ds_swizzle(x, 0x401f);
  row[3] = __builtin_amdgcn_ds_swizzle(x, 0x801b);
  row[4] = __builtin_amdgcn_ds_swizzle(x, 0x0078);
  row[5] = __builtin_amdgcn_readlane(x, in[0] % 32);
  row[6] = x + __builtin_amdgcn_update_dpp(0u, x, 0x113, 15, 15, true);
  row[7] = __builtin_amdgcn_update_dpp(99u, x, 0x102, 5, 11, false);
  row[8] = __builtin_amdgcn_update_dpp(0u, x, 0x140, 15, 15, false);
  row[9] = __builtin_popcountl(__builtin_amdgcn_ballot_w64(x & 1));
#if defined(__gfx950__)
  auto swapped = __builtin_amdgcn_permlane16_swap(x, x, false, false);
  row[10] = lane & 16 ? swapped[0] : swapped[1];
#elif defined(__GFX9__)
  row[10] = __builtin_amdgcn_ds_swizzle(x, 0x401f);
#else
  row[10] = __builtin_amdgcn_permlanex16(x, x, 0x76543210, 0xfedcba98, false, false);
#endif
  if (lane > 6) row[11] = __builtin_amdgcn_readfirstlane(x);
}

// D = A x B for 16 x 16 tiles and one wave, with B given by columns.
KERNEL tile(const _Float16* a, const _Float16* b, float* d) {
  u32 n = TID % 16, g = TID / 16;
#if defined(__GFX9__)
  typedef VECTOR(_Float16, 4) In;
  VECTOR(float, 4) sum = __builtin_amdgcn_mfma_f32_16x16x16f16(((In*)a)[4 * n + g], ((In*)b)[4 * n + g], {}, 0, 0, 0);
  UNROLL for (int r = 0; r < 4; r++) d[(4 * g + r) * 16 + n] = sum[r];
#elif defined(__GFX11__)
  typedef VECTOR(_Float16, 16) In;
  VECTOR(float, 8) sum = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(((In*)a)[n], ((In*)b)[n], {});
  UNROLL for (int r = 0; r < 8; r++) d[(2 * r + g) * 16 + n] = sum[r];
#else
  typedef VECTOR(_Float16, 8) In;
  VECTOR(float, 8) sum = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(((In*)a)[2 * n + g], ((In*)b)[2 * n + g], {});
  UNROLL for (int r = 0; r < 8; r++) d[(8 * g + r) * 16 + n] = sum[r];
#endif
}

KERNEL __attribute__((amdgpu_num_vgpr(24))) spill(u32* data, u32 rounds) {
  u32 r[64];
  UNROLL for (int i = 0; i < 64; i++) r[i] = data[64 * GID + i];
  _Pragma("nounroll") while (rounds--) UNROLL for (int i = 0; i < 64; i++) r[i] += r[(i + 7) % 64] ^ r[(i + 31) % 64];
  UNROLL for (int i = 0; i < 64; i++) data[64 * GID + i] = r[i];
}

// The larger tile of CDNA, summed over several steps of bf16.
KERNEL chain(const __bf16* a, const __bf16* b, float* d, u32 steps) {
#if defined(__GFX9__)
  u32 n = TID % 32, g = TID / 32;
  VECTOR(float, 16) sum = {};
  for (u32 k = 0; k < steps; k++) {
#if defined(__gfx950__)
    typedef VECTOR(__bf16, 8) In;
    sum = __builtin_amdgcn_mfma_f32_32x32x16_bf16(((In*)a)[8 * n + 2 * k + g], ((In*)b)[8 * n + 2 * k + g], sum, 0, 0, 0);
#else
    typedef VECTOR(short, 4) In;
    UNROLL for (u32 at = 16 * n + 4 * k + g, i = 0; i < 4; i += 2)
      sum = __builtin_amdgcn_mfma_f32_32x32x8bf16_1k(((In*)a)[at + i], ((In*)b)[at + i], sum, 0, 0, 0);
#endif
  }
  UNROLL for (int r = 0; r < 16; r++) d[(8 * (r / 4) + 4 * g + r % 4) * 32 + n] = sum[r];
#else
  u32 n = TID % 16, g = TID / 16;
  UNROLL for (u32 i = 0; i < 32; i += 16) UNROLL for (u32 j = 0; j < 32; j += 16) {
    VECTOR(float, 8) sum = {};
    for (u32 k = 0; k < steps; k++) {
#if defined(__GFX11__)
      typedef VECTOR(short, 16) In;
      sum = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(((In*)a)[4 * (i + n) + k], ((In*)b)[4 * (j + n) + k], sum);
    }
    UNROLL for (int r = 0; r < 8; r++) d[(i + 2 * r + g) * 32 + j + n] = sum[r];
#else
      typedef VECTOR(short, 8) In;
      In left = ((In*)a)[8 * (i + n) + 2 * k + g], right = ((In*)b)[8 * (j + n) + 2 * k + g];
      sum = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(left, right, sum);
    }
    UNROLL for (int r = 0; r < 8; r++) d[(i + 8 * g + r) * 32 + j + n] = sum[r];
#endif
  }
#endif
}

// More uniform values than there are SGPRs.
KERNEL scalar_spill(const u32* __restrict in, u32* __restrict out, u32 rounds) {
  u32 r[128];
  UNROLL for (int i = 0; i < 128; i++) r[i] = in[128 * __builtin_amdgcn_workgroup_id_x() + i];
  _Pragma("nounroll") while (rounds--) UNROLL for (int i = 0; i < 128; i++) r[i] += r[(i + 7) % 128] ^ r[(i + 31) % 128];
  UNROLL for (int i = 0; i < 128; i++) out[128 * __builtin_amdgcn_workgroup_id_x() + i] = r[i];
}
