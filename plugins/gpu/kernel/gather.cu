// Copies a list of pieces of any length and alignment, one block to a piece.
//
// The HIP module compiles this file at run time. The CUDA module's kernel/gather.ptx is made from it,
// so that building and running need no toolkit:
//
//     nvcc -ptx -arch=compute_52 gather.cu -o - | sed -e '/^\/\//d' -e 's/^\.version .*/.version 6.0/' | cat -s > gather.ptx
//
// The kernel uses nothing newer than PTX 6.0, and a driver refuses a version above its own.

typedef unsigned long long u64;

struct Piece {
    u64 destination, source, length;
};

// Loads that a thread has in flight before its first store, which hides the memory's latency.
constexpr unsigned DEPTH = 4;

// Reads the 16 bytes number `index` from a source that is aligned to 16.
struct Aligned {
    const uint4 *source;
    __device__ uint4 operator()(u64 index) const { return source[index]; }
};

// The same from any source, out of five aligned words. Those reach up to 3 bytes before and 4 after.
struct Shifted {
    const unsigned *words;
    unsigned bits;
    __device__ uint4 operator()(u64 index) const {
        const unsigned *at = words + 4 * index;
        unsigned a = at[0], b = at[1], c = at[2], d = at[3], e = at[4];
        return make_uint4(__funnelshift_r(a, b, bits), __funnelshift_r(b, c, bits),
                          __funnelshift_r(c, d, bits), __funnelshift_r(d, e, bits));
    }
};

template <typename Load>
__device__ void copy_vectors(uint4 *destination, Load load, u64 count) {
#pragma unroll 1
    for (u64 first = threadIdx.x; first < count; first += DEPTH * blockDim.x) {
        uint4 held[DEPTH];
#pragma unroll
        for (unsigned step = 0; step < DEPTH; ++step)
            if (first + step * blockDim.x < count) held[step] = load(first + step * blockDim.x);
#pragma unroll
        for (unsigned step = 0; step < DEPTH; ++step)
            if (first + step * blockDim.x < count) destination[first + step * blockDim.x] = held[step];
    }
}

__device__ void copy_piece(Piece piece) {
    char *destination = reinterpret_cast<char *>(piece.destination);
    const char *source = reinterpret_cast<const char *>(piece.source);
#ifdef __NVCC__
    __builtin_assume(__isGlobal(destination) && __isGlobal(source));
#endif

    // A shifted copy leaves a margin at both ends, so that it reads nothing outside the piece.
    bool aligned = ((piece.destination ^ piece.source) & 15) == 0;
    u64 margin = aligned ? 0 : 4;
    u64 head = min(piece.length, margin + (-(piece.destination + margin) & 15));
    u64 vectors = piece.length - head < margin ? 0 : (piece.length - head - margin) / 16;

    uint4 *to = reinterpret_cast<uint4 *>(destination + head);
    const char *from = source + head;
    if (aligned) {
        copy_vectors(to, Aligned{reinterpret_cast<const uint4 *>(from)}, vectors);
    } else {
        unsigned skew = (piece.source + head) & 3;
        copy_vectors(to, Shifted{reinterpret_cast<const unsigned *>(from - skew), 8 * skew}, vectors);
    }

#pragma unroll 1
    for (u64 edge = threadIdx.x; edge < piece.length - 16 * vectors; edge += blockDim.x) {
        u64 at = edge < head ? edge : edge + 16 * vectors;
        destination[at] = source[at];
    }
}

// Any grid will do, with at least three threads to a block.
extern "C" __global__ void gather(const Piece *pieces, unsigned count) {
    // The list lies in host memory, so a block reads its entry across the bus only once.
    __shared__ u64 entry[3];
    for (unsigned index = blockIdx.x; index < count; index += gridDim.x) {
        if (threadIdx.x < 3) entry[threadIdx.x] = reinterpret_cast<const u64 *>(pieces + index)[threadIdx.x];
        __syncthreads();
        copy_piece(Piece{entry[0], entry[1], entry[2]});
        __syncthreads();
    }
}
