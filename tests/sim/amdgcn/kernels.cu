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

KERNEL divide(const float* a, const float* b, float* quotient, float* root) {
  quotient[GID] = a[GID] / b[GID];
  root[GID] = __builtin_sqrtf(a[GID]);
}

KERNEL integers(const u32* a, const u32* b, u32* out, u64* wide, unsigned char* bytes) {
  u32 x = a[GID], y = b[GID], *row = out + 6 * GID;
  row[0] = x / y, row[1] = (int)x % (int)y, row[2] = __builtin_popcount(x), row[3] = __builtin_clz(y);
  row[4] = (int)x >> (y & 31), row[5] = x < y ? x - y : x ^ y;
  wide[GID] = (wide[GID] * x + y) >> (x & 63);
  bytes[GID] += x;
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
