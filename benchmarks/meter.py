"""Run a command, and print its wall seconds, CPU seconds and peak memory in MB.

It is a process of its own, since a child's peak memory starts from its parent's.
"""

import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    started = time.perf_counter()
    subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
    wall_s, used = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    unit = 1e6 if sys.platform == "darwin" else 1e6 / 1024
    print(wall_s, used.ru_utime + used.ru_stime, used.ru_maxrss / unit)
