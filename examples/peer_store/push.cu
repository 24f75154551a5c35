// Stores words into a peer's heap, which it finds in the table of bases.
//
// push.ptx is made from this file, so that building and running need no toolkit:
//
//     nvcc -ptx -arch=compute_52 push.cu -o - | sed -e '/^\/\//d' -e 's/^\.version .*/.version 6.0/' | cat -s > push.ptx

extern "C" __global__ void push(char *const *bases, unsigned peer, unsigned long long offset,
                                const unsigned *words, unsigned count) {
    unsigned *target = reinterpret_cast<unsigned *>(bases[peer] + offset);
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count) {
        target[index] = words[index];
    }
}
