"""Prints how many empty tasks a second Dask's distributed scheduler gets through two workers."""

import sys
import time

from distributed import Client, LocalCluster


def nothing(number):
    return number


if __name__ == "__main__":
    tasks = int(sys.argv[1])
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options, silence_logs=50) as cluster, Client(cluster) as client:
        began = time.perf_counter()
        client.gather(client.map(nothing, range(tasks)))
        print(tasks / (time.perf_counter() - began))
