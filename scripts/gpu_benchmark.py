"""Times a fit on a GPU from host memory, beside its peers and the transfer limit.

Needs CuPy and a GPU; PyTorch is used if it is installed.
"""

import argparse
import time
from importlib.util import find_spec

import numpy as np

import streampca
from streampca.devices import CudaDevice

BLOCK_ROWS = 32_768


def make_rows(n, d):
    rng = np.random.default_rng(0)
    mixing = np.linalg.qr(rng.standard_normal((d, d)))[0] * 10 / np.arange(1, d + 1) ** 0.7
    return rng.standard_normal((n, d), np.float32) @ mixing.T.astype(np.float32) + 1


def true_variances(rows, k):
    mean = rows.mean(axis=0, dtype=np.float64)
    blocks = (rows[i : i + BLOCK_ROWS] - mean for i in range(0, len(rows), BLOCK_ROWS))
    return np.linalg.eigvalsh(sum(b.T @ b for b in blocks))[::-1][:k] / (len(rows) - 1)


def with_streampca(rows, k):
    return streampca.fit(rows, k, device="cuda").explained_variance


def with_cupy_loop(rows, k):
    import cupy

    n, d = rows.shape
    sums, products = cupy.zeros(d), cupy.zeros((d, d))
    for start in range(0, n, BLOCK_ROWS):
        block = cupy.asarray(rows[start : start + BLOCK_ROWS])
        sums += block.sum(axis=0)
        products += block.T @ block
    values = cupy.linalg.eigh((products - cupy.outer(sums, sums) / n) / (n - 1))[0]
    return values.get()[::-1][:k]


def with_torch(rows, k):
    import torch

    singular = torch.pca_lowrank(torch.from_numpy(rows).cuda(), q=k + 10)[1]
    return singular[:k].cpu().numpy() ** 2 / (len(rows) - 1)


def transfer_seconds(rows):
    import cupy
    import cupyx

    pinned = cupyx.empty_like_pinned(rows[:BLOCK_ROWS])
    target = cupy.empty(pinned.shape, pinned.dtype)
    began = time.perf_counter()
    for _ in range(20):
        target.set(pinned)
    cupy.cuda.Device().synchronize()
    return (time.perf_counter() - began) / 20 * len(rows) / len(pinned)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--features", type=int, default=768)
    parser.add_argument("-k", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    try:
        CudaDevice().check()
    except streampca.StreamPCAError as error:
        raise SystemExit(str(error)) from None

    rows = make_rows(given.rows, given.features)
    truth = true_variances(rows, given.k)
    contenders = {"streampca": with_streampca, "CuPy covariance loop": with_cupy_loop}
    if find_spec("torch"):
        contenders["torch.pca_lowrank"] = with_torch
    best, errors = dict.fromkeys(contenders, np.inf), {}
    # The first round also compiles kernels, and is never the best.
    for _ in range(given.repeats + 1):
        for name, fit in contenders.items():
            began = time.perf_counter()
            variances = fit(rows, given.k)
            best[name] = min(best[name], time.perf_counter() - began)
            errors[name] = np.abs(variances / truth - 1).max()
    for name, seconds in best.items():
        ratio = seconds / best["streampca"]
        print(f"{name:<22} {seconds:7.3f} s  {ratio:5.2f}x  error {errors[name]:.0e}")
    print(f"{'transfer limit':<22} {transfer_seconds(rows):7.3f} s")


if __name__ == "__main__":
    main()
