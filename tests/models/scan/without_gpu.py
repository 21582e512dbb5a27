"""The Triton kernels with no GPU. Each way changes Triton for good, so it takes a process:

python -m tests.models.scan.without_gpu interpret|compile
"""

import os
import sys

import torch

from tests.models.scan.cases import assert_like_oracle, drawn, hard_cases, through_module


def interpret():
    os.environ["TRITON_INTERPRET"] = "1"
    from lapdata.models.scan import chunks, cuda

    def check(name, inputs, tolerance=1e-5):
        assert_like_oracle(through_module(cuda, inputs), inputs, tolerance)
        print(name)

    check("the real tiles", drawn(1, 40, 3, 1))
    # The interpreter scans one value at a time. Small tiles also have more edges.
    cuda.BLOCK, cuda.ROWS, cuda.CHUNK, chunks.CHUNK = 2, 2, 4, 4
    cuda.UNROLL = cuda.HELD = 2
    check("several of everything", drawn(2, 11, 3, 3))
    check("half", [x.half() for x in drawn(1, 6, 2, 2)], 1e-3)
    for name, inputs in hard_cases(batch=1, length=10, channels=2, states=1).items():
        check(name, inputs)


def compile_for_h100():
    """Every launch, with the arguments that it really gets, stops at the binary."""
    import triton
    from triton.backends.compiler import GPUTarget

    from lapdata.models.scan import cuda

    class AbsentH100:
        def get_current_device(self):
            return 0

        def get_current_stream(self, device):
            return 0

        def get_current_target(self):
            return GPUTarget("cuda", 90, 32)

    def compile_only(kernel, *arguments, warmup, **options):
        compiled = launch(kernel, *arguments, warmup=True, **options)
        assert ".target sm_90" in compiled.asm["ptx"]
        assert compiled.asm["cubin"].startswith(b"\x7fELF")
        print(compiled.name)

    triton.runtime.driver.set_active(AbsentH100())
    launch, triton.JITFunction.run = triton.JITFunction.run, compile_only
    u, delta, a, b, c, d = drawn(2, 320, 128, 16)
    through_module(cuda, [u.to(torch.bfloat16), delta, a, b.bfloat16(), c.bfloat16(), d])


if __name__ == "__main__":
    {"interpret": interpret, "compile": compile_for_h100}[sys.argv[1]]()
