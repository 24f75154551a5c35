"""Hands a transformer's KV cache from a prefill process to a decode process.

    python kv_cache.py [--device cuda]

The prefill process runs the prompt, and puts the pages of its cache into those that the decode
process has chosen. That one goes on generating, and must get the tokens that one process gets.
The model is a small GPT with seeded random weights.
"""

import argparse
import json
import multiprocessing
import sys

import torch
import ucxide
from torch import Tensor
from ucxide import Access, Blocks, Region, RemoteKey, Target

VOCABULARY, WIDTH, HEADS, LAYERS = 512, 128, 4, 4
PAGES, TOKENS_PER_PAGE = 64, 16
PROMPT = [(37 * position + 11) % VOCABULARY for position in range(100)]
NEW_TOKENS = 24
# The ids of the two active messages.
PREFILL, READY = 1, 2
PATIENCE = 300


class Cache:
    """One tensor for each layer, in pages. A sequence's page table says which of them it has."""

    def __init__(self, device: str) -> None:
        shape = (PAGES, TOKENS_PER_PAGE, 2, HEADS, WIDTH // HEADS)
        self.layers = [torch.zeros(shape, device=device) for _ in range(LAYERS)]

    def blocks(self, layers: list[Region] | list[RemoteKey], pages: Tensor | list[int]) -> Blocks:
        """These pages of every layer, as one list."""
        blocks = Blocks()
        for layer in layers:
            blocks.push_pages(layer, self.layers[0][0].nbytes, pages)
        return blocks


class Model:
    def __init__(self, device: str) -> None:
        random = torch.Generator().manual_seed(1)

        def weights(rows: int, columns: int) -> Tensor:
            return (torch.randn(rows, columns, generator=random) * 2 / rows**0.5).to(device)

        self.device = device
        self.tokens, self.positions = weights(VOCABULARY, WIDTH), weights(256, WIDTH)
        shapes = [(WIDTH, 3 * WIDTH), (WIDTH, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
        self.layers = [[weights(*shape) for shape in shapes] for _ in range(LAYERS)]
        self.output = weights(WIDTH, VOCABULARY)

    def step(self, tokens: list[int], start: int, cache: Cache, table: Tensor) -> int:
        """Adds the tokens at `start` to the cache, and gives the likeliest next one."""
        functional = torch.nn.functional
        known = torch.arange(start + len(tokens), device=self.device)
        pages, slots = table.to(self.device)[known // TOKENS_PER_PAGE], known % TOKENS_PER_PAGE
        is_visible = known[None, :] <= known[start:, None]
        state = self.tokens[tokens] + self.positions[known[start:]]
        for (project, mix, widen, narrow), layer in zip(self.layers, cache.layers, strict=True):
            projected = functional.layer_norm(state, [WIDTH]) @ project
            projected = projected.view(len(tokens), 3, HEADS, -1)
            layer[pages[start:], slots[start:]] = projected[:, 1:]
            keys, values = layer[pages, slots].permute(1, 2, 0, 3)
            queries = projected[:, 0].transpose(0, 1)
            attended = functional.scaled_dot_product_attention(queries, keys, values, is_visible)
            state = state + attended.transpose(0, 1).flatten(1) @ mix
            state = state + functional.gelu(functional.layer_norm(state, [WIDTH]) @ widen) @ narrow
        return int((functional.layer_norm(state[-1], [WIDTH]) @ self.output).argmax())

    def decode(self, first: int, cache: Cache, table: Tensor) -> list[int]:
        tokens = [first]
        for position in range(len(PROMPT), len(PROMPT) + NEW_TOKENS - 1):
            tokens.append(self.step(tokens[-1:], position, cache, table))
        return tokens


def page_table(seed: int) -> Tensor:
    """Scattered pages, as a server's allocator would give."""
    return torch.randperm(PAGES, generator=torch.Generator().manual_seed(seed))


def prefill(address: str, device: str) -> None:
    model, cache, table = Model(device), Cache(device), page_table(seed=2)
    context = ucxide.Context()
    regions = [context.register(layer, Access.Local) for layer in cache.layers]
    decoder = context.worker().connect_to(address)

    request = json.loads(decoder.recv_active(PREFILL).recv_vec(1 << 20)[0])
    first = model.step(request["prompt"], 0, cache, table)
    source = cache.blocks(regions, table[: len(request["pages"])])
    sink = cache.blocks([RemoteKey(key) for key in request["keys"]], request["pages"])
    decoder.put(source, Target(sink).notify(READY, str(first).encode()))


def decode(device: str) -> list[int]:
    model, cache, table = Model(device), Cache(device), page_table(seed=3)
    context = ucxide.Context()
    regions = [context.register(layer, Access.Write) for layer in cache.layers]
    if device != "cpu":
        # A peer's put does not wait for the kernels that zero the cache.
        torch.cuda.synchronize(device)
    listener = context.worker().listen("127.0.0.1:0")
    spawn = multiprocessing.get_context("spawn")
    process = spawn.Process(target=prefill, args=(listener.local_addr, device), daemon=True)
    process.start()
    prefiller = listener.start_accept().wait(PATIENCE)

    pages = table[: -(-len(PROMPT) // TOKENS_PER_PAGE)].tolist()
    request = {"prompt": PROMPT, "pages": pages, "keys": [str(region.key) for region in regions]}
    prefiller.send_active(PREFILL, b"", json.dumps(request).encode())
    first, _ = prefiller.recv_active(READY).recv_vec(16)
    process.join()
    print(f"received {len(pages)} pages of each of {LAYERS} layers into {regions[0].memory}")
    return model.decode(int(first), cache, table)


def main() -> None:
    parser = argparse.ArgumentParser(description="Hands a KV cache from prefill to decode.")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device

    model, cache, table = Model(device), Cache(device), page_table(seed=4)
    alone = model.decode(model.step(PROMPT, 0, cache, table), cache, table)
    apart = decode(device)
    print(f"one process:   {alone}\ntwo processes: {apart}")
    if apart != alone:
        sys.exit("the tokens differ")
    if model.decode(alone[0], Cache(device), table) == alone:
        sys.exit("the tokens do not depend on the cache, so this shows nothing")
    print("the same tokens, which an empty cache does not give")


if __name__ == "__main__":
    main()
