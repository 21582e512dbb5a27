"""Two Ray nodes of one CPU each. It prints their address, and stops them when stdin closes.

`ray start` will not join a node to a cluster that keeps to loopback.
"""

import os
import signal
import sys
from pathlib import Path

LOOPBACK_ONLY = {
    # Ray then takes 127.0.0.1 for its address and listens there, and asks no route to 8.8.8.8.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # With statistics off, the head still reports that they are off. This is no URL.
    "RAY_USAGE_STATS_REPORT_URL": "off",
}


def dying_once(marker, work, items):
    """`work`, but the first worker that makes a result of it is killed there and then."""
    for result in work(items):
        try:
            marker.touch(exist_ok=False)
        except FileExistsError:
            yield result
        else:
            os.kill(os.getpid(), signal.SIGKILL)


def main():
    from ray.cluster_utils import Cluster

    # Without this file the head asks the clouds' metadata addresses where it is.
    (Path.home() / "ray_bootstrap_config.yaml").write_text("{}")
    cluster = Cluster()
    cluster.add_node(
        node_name="one", include_dashboard=False, include_log_monitor=False, no_monitor=True
    )
    second = cluster.add_node(node_name="two")
    print(cluster.address, flush=True)
    for _ in sys.stdin:
        cluster.remove_node(second, allow_graceful=False)
        print("the second node is killed", flush=True)
    cluster.shutdown()


if __name__ == "__main__":
    main()
